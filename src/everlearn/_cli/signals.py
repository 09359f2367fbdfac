"""Stopping only between steps."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals(*, second_is_urgent: bool = True) -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, so that they take effect between steps."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if received and second_is_urgent:
            raise SystemExit(128 + number)
        received.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
