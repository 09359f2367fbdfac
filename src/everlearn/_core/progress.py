"""What a learner tells its callback."""

from collections.abc import Callable
from dataclasses import dataclass

from everlearn._core.events import Event


@dataclass(frozen=True, kw_only=True)
class Progress:
    """Where a call stands, after each block of images and at its end.

    Attributes:
        n_seen: Images that the model has been offered in all, which suits as a logger's step.
        done: Images of this call so far. An image counts once in each epoch.
        total: Images in the whole call, or None if its data does not say.
        loss: That of the latest step, for each label or value. None if no step has been taken
            since the last report, as while images are held back as doubtful.
        events: The changes noticed since the last report.
    """

    n_seen: int
    done: int
    total: int | None
    loss: float | None
    events: tuple[Event, ...]


Callback = Callable[[Progress], object]
