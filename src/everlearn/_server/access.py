"""Who may call the server."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everlearn._server.privacy import TOKEN_VARIABLE
from everlearn._server.responses import refusal

_HOST = re.compile(r"(?:\[(?P<address>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")
_PAGES = ("/", "/docs")
_FROM_A_PROXY = re.compile(r"(x-)?forwarded.*|via|x-real-ip")
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'self'; img-src 'self' blob:; "
        b"script-src 'self' 'sha256-p66YF7eBef1gv/CzPeLNPP/tZ3qyXYu7dyNIkpoSBXQ='; "  # index.html's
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
    """Asks for the token, turns away the pages of other sites, and holds to `--read-only`."""

    def __init__(
        self, app: ASGIApp, token: str | None, ask_token: str | None, *, read_only: bool
    ) -> None:
        self._app, self._token, self._ask_token, self._read_only = app, token, ask_token, read_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, path, reads = Headers(scope=scope), scope["path"], scope["method"] == "GET"
        if self._token is None and path != "/health" and not _is_local(scope, headers):
            advice = "call it as localhost or 127.0.0.1, over HTTP/1.1, or leave that option out"
            return refusal(403, f"with --no-token, no proxy or other name may be used; {advice}")
        follows_link = reads and path in _PAGES
        if self._is_from_another_site(headers) and not follows_link:
            return refusal(403, "the pages of other sites may not call this server")
        is_open = path in (*_PAGES, "/health") or path.startswith("/page/")
        if not (self._token is None or is_open or _bears(headers, self._token)):
            if self._ask_token and _bears(headers, self._ask_token):
                may_ask = path == "/predict"
                return None if may_ask else refusal(403, "this token may only POST /predict")
            place = f"{TOKEN_VARIABLE}, or else the one that it printed as it started"
            advice = f"send the server's token, as Authorization: Bearer TOKEN; it is {place}"
            return refusal(401, advice, {"WWW-Authenticate": "Bearer"})
        if self._read_only and not reads and path not in ("/predict", "/layout"):
            return refusal(403, "nothing was changed: this server runs with --read-only")
        return None

    def _is_from_another_site(self, headers: Headers) -> bool:
        """Browsers say so in headers that a page cannot set. Other programs send neither."""
        if site := headers.get("sec-fetch-site"):  # only over HTTPS, or to loopback
            return site not in ("same-origin", "none")
        if "origin" not in headers:
            return False
        origin = headers["origin"].partition("://")[2]
        if self._token is None:
            return origin != headers.get("host")
        # A proxy may have changed Host and said nothing. Then the token decides: no other site's
        # page can send one. A proxy that does give the public name often drops its port.
        public = headers.get("x-forwarded-host", origin).partition(",")[0]
        return _host_name(origin) != _host_name(public)


def _is_local(scope: Scope, headers: Headers) -> bool:
    """A site can point its own name at this machine, and a proxy's requests come from it.

    Unless it is told to add a header, nginx shows itself only by speaking HTTP/1.0.
    """
    is_proxied = scope["http_version"] == "1.0" or any(map(_FROM_A_PROXY.fullmatch, headers))
    return not is_proxied and is_loopback(_host_name(headers.get("host", "")))


def _host_name(host: str) -> str:
    parts = _HOST.fullmatch(host.lower())
    return parts["address"] or parts["name"] if parts else ""


def _bears(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode(), token.encode())
    return matches and scheme.lower() == "bearer"
