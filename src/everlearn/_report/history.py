"""What a learner that tracks contexts remembers of its stream, as sentences and sections."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from everlearn._core.block import State
from everlearn._report.charts import Axis, Band, Chart, Line, count_axis, ratio_axis
from everlearn._report.page import Section, section
from everlearn._report.words import counted, listed

MOST_CONTEXTS = 24
PICTURES = 12  # of each context
_MOST_ROWS = 200
_FINEST_BAND = 0.2  # percent of the stream
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth")
_OUTCOMES = {
    "new_context": "opened context {}",
    "return": "went back to context {}",
    "max_contexts": "stayed in context {}, because max_contexts was reached",
    "new_classes": "stayed in context {}",
}
_TOTALS = {
    "new_context": "new context",
    "return": "return",
    "max_contexts": "refused context",
    "new_classes": "arrival",
}


class Picture(NamedTuple):
    uri: str
    caption: str


class Portrait(NamedTuple):
    """What a method knows about one context."""

    pictures: Sequence[Picture]
    facts: dict[str, str]


class Change(NamedTuple):
    """An event, or the arrival of classes that needed no other context."""

    kind: str
    start: int
    sample: int
    context: int
    causes: Sequence[str]
    remark: str
    """What it brought, such as `"2 new classes"`; or nothing."""

    @classmethod
    def of(cls, event: State, remark: str) -> Self:
        return cls(**{name: event[name] for name in cls._fields[:-1]}, remark=remark)

    @property
    def outcome(self) -> str:
        outcome = _OUTCOMES[self.kind].format(self.context)
        return f"{outcome} and brought {self.remark}" if self.remark else outcome


@dataclass(frozen=True)
class History:
    facts: State
    """From `describe()`."""
    changes: Sequence[Change]

    def headline(self) -> str:
        found = counted(len(self.changes), "change") if self.changes else "No change"
        return f"{found} found in {counted(self.facts['n_seen'], 'image')}."

    def sentences(self) -> list[str]:
        """One for each change, or for the latest few."""
        total, told = len(self.changes), []
        if total > len(_ORDINALS):
            kinds = Counter(change.kind for change in self.changes)
            told.append(f"They make {listed([counted(n, _TOTALS[k]) for k, n in kinds.items()])}.")
        for index in range(0 if total <= len(_ORDINALS) else total - 3, total):
            change = self.changes[index]
            name = f"The {_ORDINALS[index]}" if total <= len(_ORDINALS) else f"Change {index + 1:,}"
            start = f"{'It' if total == 1 else name} began near image {change.start:,}"
            told.append(f"{start}{',' if change.remark else ' and'} {change.outcome}.")
        return told

    def bands(self, axis: Axis) -> list[Band]:
        """Who held each stretch of the stream. Changes too close to tell apart share one edge."""
        owners = {0.0: 0}
        for change in self.changes:
            left = float(axis.place(change.start)) // _FINEST_BAND * _FINEST_BAND
            owners[round(left, 2)] = change.context
        rights = [*list(owners)[1:], 100.0]
        return [
            Band(left, round(right - left, 2), context)
            for (left, context), right in zip(owners.items(), rights, strict=True)
        ]

    def timeline(self) -> Section:
        trace = self.facts["timeline"]
        # The first blocks are too few to test, and the rise from their 0 would look like a change.
        first = next((k for k, peak in enumerate(trace["peaks"]) if peak), 0)
        ends, means, peaks = (trace[key][first:] for key in ("ends", "means", "peaks"))
        lines = [Line("novelty", "ink", ends, peaks)]
        if not np.allclose(means, peaks):
            lines = [
                Line("highest novelty", "faint", ends, peaks),
                Line("mean novelty", "ink", ends, means),
            ]
        x = count_axis("images seen", self.facts["n_seen"])
        y = ratio_axis("novelty, as a multiple of its threshold", max(peaks, default=0))
        return section(
            "Timeline",
            "timeline",
            chart=Chart(x, y, lines, self.bands(x), threshold=1),
            changes=[*enumerate(self.changes, 1)][-_MOST_ROWS:],
            total=len(self.changes),
        )

    def contexts(self, portraits: Sequence[Portrait], note: str) -> Section:
        moves = (c.context for c in self.changes if c.kind in ("new_context", "return"))
        return section(
            "Contexts",
            "contexts",
            portraits=portraits,
            sizes=[context["n_images"] for context in self.facts["contexts"]],
            visits=Counter([0, *moves]),
            current=self.facts["current_context"],
            waiting=self.facts["n_waiting"],
            note=note,
        )
