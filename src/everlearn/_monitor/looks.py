"""What a person has accepted as normal for one camera."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Features, Indices, State
from everlearn._monitor.evidence import Floats

_MOST_LOOKS = 8


class Sample(NamedTuple):
    """Observations as features, which outlast any reference, with the scores of their spots."""

    rows: Features
    ids: Indices
    positions: Indices
    scores: Floats

    def at(self, chosen: slice | NDArray[np.bool_] | Indices) -> "Sample":
        return Sample(
            self.rows[chosen], self.ids[chosen], self.positions[chosen], self.scores[chosen]
        )

    def joined(self, other: "Sample") -> "Sample":
        return Sample._make(np.r_[pair] for pair in zip(self, other, strict=True))

    def thinned(self, most: int) -> "Sample":
        count = len(self.ids)
        return self.at(np.linspace(0, count - 1, min(count, most)).round().astype(np.int64))


@dataclass(frozen=True)
class Look:
    """The images of an accepted alarm, from `start` to `end`, which is None while they go on."""

    alarm: int
    start: int
    end: int | None
    sample: Sample

    def covers(self, positions: Indices) -> NDArray[np.bool_]:
        return (positions >= self.start) & (positions < (self.end or np.inf))

    def ended(self, end: int) -> Self:
        return replace(self, end=end, sample=self.sample.at(self.sample.positions < end))

    def state(self) -> State:
        return {**vars(self), "sample": self.sample._asdict()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**{**state, "sample": Sample(**state["sample"])})


def within(looks: Sequence[Look], rows: int) -> list[Look]:
    """The latest few, which share so many `rows`."""
    looks = looks[-_MOST_LOOKS:]
    return [replace(look, sample=look.sample.thinned(rows // len(looks))) for look in looks]
