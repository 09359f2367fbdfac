"""Who may call the server."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everlearn._server.responses import refusal

TOKEN_VARIABLE = "EVERLEARN_TOKEN"
_HOST = re.compile(r"(?:\[(?P<address>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")
_PAGES = ("/", "/docs")
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


def is_loopback(host: str) -> bool:
    """By its spelling alone: what another name resolves to is up to whoever owns it."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Access:
    """Asks for the token, and turns away the pages of other sites."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, path = Headers(scope=scope), scope["path"]
        # A site can point its own name at this machine, but it cannot learn the token.
        if self._token is None and not _names_loopback(headers.get("host", "")):
            advice = f"call it as localhost or 127.0.0.1, or start it with {TOKEN_VARIABLE}"
            return refusal(403, f"without a token, this server has no other name; {advice}")
        follows_link = scope["method"] == "GET" and path in _PAGES
        if _is_from_another_site(headers) and not follows_link:
            return refusal(403, "the pages of other sites may not call this server")
        is_open = path in ("/", "/health") or path.startswith("/page/")
        if self._token is None or is_open or _bears(headers, self._token):
            return None
        advice = "send the server's token, as Authorization: Bearer TOKEN"
        return refusal(401, advice, {"WWW-Authenticate": "Bearer"})


def _names_loopback(host: str) -> bool:
    parts = _HOST.fullmatch(host)
    return parts is not None and is_loopback(parts["address"] or parts["name"])


def _is_from_another_site(headers: Headers) -> bool:
    """Browsers say so in headers that a page cannot set. Other programs send neither."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def _bears(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode(), token.encode())
    return matches and scheme.lower() == "bearer"
