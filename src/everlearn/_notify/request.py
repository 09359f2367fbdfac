"""One POST to a webhook. Its address is a secret, so no words from here hold more than the host."""

import base64
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http.client import HTTPException, responses
from urllib import request
from urllib.error import URLError
from urllib.parse import unquote_to_bytes, urlsplit

from everlearn._core.errors import reason
from everlearn._core.version import __version__

_TIMEOUT = 10.0  # seconds
_LONGEST_RETRY_AFTER = 3600.0


@dataclass(frozen=True)
class Failure:
    words: str
    status: int | None = None
    retry_after: float = 0.0


def send(url: str, body: bytes) -> Failure | None:
    parts = urlsplit(url)
    headers = {"Content-Type": "application/json", "User-Agent": f"everlearn/{__version__}"}
    if parts.username is not None:
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    opener = request.OpenerDirector()  # unlike the usual one, it follows no redirect
    for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler()):
        opener.add_handler(handler)
    try:
        with opener.open(request.Request(address, body, headers), timeout=_TIMEOUT) as answer:
            status, retry_after = answer.status, answer.headers.get("Retry-After", "")
    except OSError as error:
        cause = error.args[0] if isinstance(error, URLError) else error
        return Failure(f"cannot reach {parts.hostname}: {reason(cause)}")
    except HTTPException:  # which quotes the answer, and that may echo the address
        return Failure(f"{parts.hostname} did not answer in HTTP")
    if 200 <= status < 300:
        return None
    words = f"{parts.hostname} answered {status} {responses.get(status, '')}".rstrip()
    return Failure(words, status, min(_seconds(retry_after), _LONGEST_RETRY_AFTER))


def _seconds(retry_after: str) -> float:
    """The header holds a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0.0
