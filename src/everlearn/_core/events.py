"""What a learner noticed in its stream."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Event:
    """One change in the stream, and what the learner did about it.

    Attributes:
        kind: `"new_context"`, `"return"` to an earlier context, or `"max_contexts"` when a new
            context was called for but the limit was reached. A `Monitor`'s are all `"drift"`.
        sample: How many images the learner had examined when it decided.
        start: Position of the first image that it held back: its estimate of where the change was.
        context: The context that learns from here on, counted from 0.
        causes: The tests that saw the change, such as `"energy"` or `"labels"`. For drift, what
            changed: `"new_kind"`, `"new_look"` or `"new_shares"`.
        score: The statistic of the first of those tests.
        threshold: The level above which that statistic counts as evidence.
        camera: For drift, the camera whose images changed; None for the unnamed one.
        time: For drift, when the image that raised it arrived, in seconds since the epoch. Events
            that differ in nothing else are equal.
    """

    kind: str
    sample: int
    start: int
    context: int
    causes: tuple[str, ...]
    score: float
    threshold: float
    camera: str | None = None
    time: float | None = field(default=None, compare=False)


def event_from_json(fields: dict[str, Any]) -> Event:
    return Event(**{**fields, "causes": tuple(fields["causes"])})
