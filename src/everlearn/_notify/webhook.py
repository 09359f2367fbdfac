"""Delivery of messages to a webhook: in order, at least once, and on a thread of its own."""

import json
import re
import sqlite3
import threading
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from everlearn._core.errors import InputError, reason
from everlearn._notify.messages import Message
from everlearn._notify.outbox import MOST_WAITING, Outbox
from everlearn._notify.request import Failure, send

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0  # seconds
_NOT_NOW = (408, 425, 429, 502, 503, 504)
_TRIES_AT_AN_ERROR = 12  # of the receiver's own, which the message may be the cause of


def check_url(url: str) -> str:
    """The address is a secret, so the error does not repeat it."""
    try:
        parts = urlsplit(url)
        is_sound = (parts.hostname or "").encode("idna") and parts.port != 0
    except ValueError:
        is_sound = False
    if not url.lower().startswith(("http://", "https://")):
        raise InputError("--webhook must be an address that starts with http:// or https://")
    if not re.fullmatch("[!-~]+", url):
        raise InputError("--webhook holds a space, or a character that must be percent-encoded")
    if not is_sound:
        raise InputError("--webhook has no valid host or port")
    return url


@dataclass(frozen=True)
class Status:
    """`failure` stands until a message is delivered. `lost` counts those given up on."""

    waiting: int
    failure: str | None
    lost: int


class Webhook:
    """Any thread may use it. Messages wait in the file `path`, or with none in memory."""

    def __init__(self, url: str, path: Path | None) -> None:
        self._url, self._outbox = check_url(url), Outbox(path)
        self._change, self._closed = threading.Condition(), threading.Event()
        self._failure: str | None = None
        self._lost = 0
        threading.Thread(target=self._deliver, name="webhook", daemon=True).start()

    def post(self, key: str, message: Message) -> None:
        """Returns at once. A key that was posted before is ignored."""
        body = json.dumps(message, allow_nan=False).encode()
        with self._change:
            try:
                if self._outbox.add(key, body):
                    self._lose(f"over {MOST_WAITING:,} messages waited, so the oldest was dropped")
            except sqlite3.Error as error:  # a full disk must not stop the caller
                self._lose(f"cannot keep a message: {reason(error)}")
            self._change.notify_all()

    def status(self) -> Status:
        with self._change:
            return Status(self._outbox.waiting, self._failure, self._lost)

    def close(self, patience: float = 1.0) -> None:
        """Give what waits that many seconds to go out. `status` then says what is left."""
        with self._change:
            self._change.wait_for(lambda: not self._outbox.waiting, patience)
            self._closed.set()
            self._outbox.close()
            self._change.notify_all()

    def _deliver(self) -> None:
        tries = 0
        while not self._closed.is_set():
            try:
                failure = self._send_first(is_last_try=tries + 1 >= _TRIES_AT_AN_ERROR)
            except sqlite3.Error as error:
                failure = Failure(f"cannot use the outbox: {reason(error)}")
            if failure is None:
                tries = 0
                continue
            with self._change:
                self._failure = failure.words
            pause = min(_FIRST_PAUSE * 2 ** min(tries, 20), _LONGEST_PAUSE)
            tries += 1
            self._closed.wait(max(pause, failure.retry_after))

    def _send_first(self, is_last_try: bool) -> Failure | None:
        """Waits for a message. Returns the failure if that message is to be tried again."""
        with self._change:
            self._change.wait_for(lambda: self._outbox.waiting or self._closed.is_set())
            if self._closed.is_set():
                return None
            number, body = self._outbox.first()
        failure = send(self._url, body)
        if failure and not _is_final(failure.status, is_last_try):
            return failure
        with self._change:
            if not self._closed.is_set():
                self._outbox.remove(number)
                self._failure = None
                if failure:
                    self._lose(failure.words)
                self._change.notify_all()
        return None

    def _lose(self, why: str) -> None:
        self._failure, self._lost = why, self._lost + 1


def _is_final(status: int | None, is_last_try: bool) -> bool:
    return status is not None and status not in _NOT_NOW and (status < 500 or is_last_try)
