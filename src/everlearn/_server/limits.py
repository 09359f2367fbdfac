"""What one request may bring, and how much may wait."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_FILES = 1000
MAX_UPLOAD_BYTES = 128 * 2**20
MAX_JSON_BYTES = 2**20
MAX_HELD_BYTES = 512 * 2**20
MAX_WAITING_IMAGES = 4000
MAX_WAITING_CHANGES = 32
_SILENT_SECONDS = 60


class Allowance:
    """A bounded amount of waiting work. For the event loop's thread only."""

    def __init__(self, most: int, noun: str) -> None:
        self._most, self._noun = most, noun
        self.used = 0

    def check(self, amount: int = 1) -> None:
        if self.used + amount > self._most:
            message = f"the server is busy: too many {self._noun} are waiting; try again shortly"
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, message, {"Retry-After": "1"})

    @contextmanager
    def taken(self, amount: int = 1) -> Iterator[None]:
        self.check(amount)
        self.used += amount
        try:
            yield
        finally:
            self.used -= amount


def too_large(message: str) -> HTTPException:
    return HTTPException(413, message)


class BodyLimits:
    """Refuses a body by its declared length, before any of it is read, or else as it grows."""

    def __init__(self, app: ASGIApp, upload_paths: tuple[str, ...]) -> None:
        self._app, self._upload_paths = app, upload_paths
        self._held = Allowance(MAX_HELD_BYTES, "uploads")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        most = MAX_UPLOAD_BYTES if scope["path"] in self._upload_paths else MAX_JSON_BYTES
        declared, received = int(Headers(scope=scope).get("content-length", 0)), 0

        def check(size: int) -> None:
            if size > most:
                raise too_large(f"the body is past the limit of {most // 2**20} MiB; send less")
            self._held.check(size - received)

        async def counted() -> Message:
            nonlocal received
            check(declared)
            try:
                async with asyncio.timeout(_SILENT_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "the body stopped coming") from None
            size = len(message.get("body", b""))
            check(received + size)
            received += size
            self._held.used += size
            return message

        try:
            await self._app(scope, counted, send)
        finally:
            self._held.used -= received
