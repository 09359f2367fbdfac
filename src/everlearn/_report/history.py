"""What a learner that tracks contexts remembers of its stream, as sentences and sections."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from everlearn._core.events import Event
from everlearn._monitor.contexts.tracker import ContextTracker
from everlearn._report.charts import Axis, Band, Chart, Line, count_axis, ratio_axis
from everlearn._report.page import Section, section
from everlearn._report.words import counted, listed

MOST_CONTEXTS = 24
_MOST_ROWS = 200
_FINEST_BAND = 0.2  # percent of the stream
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth")
_OUTCOMES = {
    "new_context": "opened context {}",
    "return": "went back to context {}",
    "max_contexts": "stayed in context {}, because max_contexts was reached",
}
_TOTALS = {
    "new_context": "new context",
    "return": "return",
    "max_contexts": "refused context",
}


class Picture(NamedTuple):
    uri: str
    caption: str


class Portrait(NamedTuple):
    """What a method knows about one context."""

    pictures: Sequence[Picture]
    facts: dict[str, str]


@dataclass(frozen=True)
class History:
    n_seen: int
    events: Sequence[Event]
    remarks: Sequence[str]
    """For each event, what it brought, such as `"2 new classes"`; or nothing."""
    tracker: ContextTracker

    def headline(self) -> str:
        found = counted(len(self.events), "change") if self.events else "No change"
        return f"{found} found in {counted(self.n_seen, 'image')}."

    def sentences(self) -> list[str]:
        """One for each change, or for the latest few."""
        total, told = len(self.events), []
        if total > len(_ORDINALS):
            kinds = Counter(event.kind for event in self.events)
            told.append(f"They make {listed([counted(n, _TOTALS[k]) for k, n in kinds.items()])}.")
        for index in range(0 if total <= len(_ORDINALS) else total - 3, total):
            name = f"The {_ORDINALS[index]}" if total <= len(_ORDINALS) else f"Change {index + 1:,}"
            start = f"{'It' if total == 1 else name} began near image {self.events[index].start:,}"
            told.append(f"{start}{',' if self.remarks[index] else ' and'} {self._outcome(index)}.")
        return told

    def _outcome(self, index: int) -> str:
        event, remark = self.events[index], self.remarks[index]
        outcome = _OUTCOMES[event.kind].format(event.context)
        return f"{outcome} and brought {remark}" if remark else outcome

    def bands(self, axis: Axis) -> list[Band]:
        """Who held each stretch of the stream. Changes too close to tell apart share one edge."""
        owners = {0.0: 0}
        for event in self.events:
            left = float(axis.place(event.start)) // _FINEST_BAND * _FINEST_BAND
            owners[round(left, 2)] = event.context
        rights = [*list(owners)[1:], 100.0]
        return [
            Band(left, round(right - left, 2), context)
            for (left, context), right in zip(owners.items(), rights, strict=True)
        ]

    def timeline(self) -> Section:
        trace = self.tracker.timeline.trace()
        lines = [Line("novelty", "ink", trace.ends, trace.peaks)]
        if not np.allclose(trace.means, trace.peaks):
            lines = [
                Line("highest novelty", "faint", trace.ends, trace.peaks),
                Line("mean novelty", "ink", trace.ends, trace.means),
            ]
        x = count_axis("images seen", self.n_seen)
        y = ratio_axis("novelty, as a multiple of its threshold", trace.peaks.max(initial=0))
        numbers = range(len(self.events))[-_MOST_ROWS:]
        return section(
            "Timeline",
            "timeline",
            chart=Chart(x, y, lines, self.bands(x), threshold=1),
            changes=[(index + 1, self.events[index], self._outcome(index)) for index in numbers],
            total=len(self.events),
        )

    def contexts(self, portraits: Sequence[Portrait], note: str) -> Section:
        sizes = self.tracker.census.counts.sum(1).tolist()
        visits = Counter([0, *(e.context for e in self.events if e.kind != "max_contexts")])
        return section(
            "Contexts",
            "contexts",
            portraits=portraits,
            sizes=sizes,
            visits=visits,
            current=self.tracker.current,
            waiting=self.n_seen - sum(sizes),
            note=note,
        )
