"""Saving a model while it learns, and stopping only between steps."""

import signal
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from everlearn._learner.base import Learner
from everlearn._storage import model_file

_SECONDS_BETWEEN_SAVES = 5.0
_WORK_PER_SAVE = 20  # a large model is saved less often, so that saving takes 5% at most
_DRIFTED = (
    "hold different weights, so these are not saved; give all ranks one kind of processor, "
    "one thread count and one version of torch"
)


class Autosave:
    """Writes the model with `unfinished`, the notes that let a later command go on from there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unfinished: dict[str, Any] = {}
        if path.exists() and model_file.read_header(path).get("unfinished"):
            self.unfinished = model_file.read(path)[0]["unfinished"]
        self._next = time.monotonic() + _SECONDS_BETWEEN_SAVES

    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, model: Learner[Any], **notes: object) -> None:
        """A note that is None is dropped; one that is not given is kept."""
        started = time.monotonic()
        self.unfinished = {k: v for k, v in {**self.unfinished, **notes}.items() if v is not None}
        ranks = model._ranks
        if ranks.size > 1:
            ranks.agree(_weights_digest(model), _DRIFTED)
        with ranks.sync_errors():
            if ranks.is_main:
                model._notes = self.unfinished
                model.save(self.path)
        now = time.monotonic()
        self._next = now + max(_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * (now - started))


def _weights_digest(model: Learner[Any]) -> int:
    digest = 0
    for network in model._networks():
        for values in network.state_dict().values():
            digest = zlib.crc32(values.numpy(force=True).ravel("K").data, digest)
    return digest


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
