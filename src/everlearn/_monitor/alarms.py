"""One alarm for one change.

After an alarm the test against the reference only tells whether the change lasts. A second test,
against what has arrived since, looks for the next change.
"""

import math
from dataclasses import asdict, dataclass, replace

import numpy as np

from everlearn._core.block import Indices, State
from everlearn._monitor.baseline import Baseline
from everlearn._monitor.evidence import Evidence, Floats
from everlearn._monitor.explanation import NEW_KIND, NEW_SHARES, explain
from everlearn._monitor.reference import Arrival, Reference
from everlearn._monitor.sequential import SequentialTest
from everlearn._monitor.space import Points
from everlearn._monitor.spots import SHARES

SPOTS = "spots"
_SPOTS_STAKE = 2.0  # the bets are cautious; at 2, false alarms stay under half the rate
_OVER = 200  # calm images after which a change is over
_SECOND_SIZES = (64, 128, 256, 512, 768, 1024)
_FEWEST = 16
_CONFIRMING = 100  # images within which the first test has to confirm the second


@dataclass(frozen=True)
class Finding:
    cause: str
    test: str
    start: int
    sample: int
    score: float
    showing: list[int]
    """Positions of the images that show the change, the clearest first."""


class Alarms:
    """Those of one camera.

    Attributes:
        until: The position up to which the latest change is known to have lasted.
    """

    def __init__(
        self, test: SequentialTest, false_alarm_every: float, seed: int, largest_second: int
    ) -> None:
        self.test, self._threshold, self._seed = test, false_alarm_every, seed
        self.changed, self.until = False, 0
        self._calm = 0
        self._second: SequentialTest | None = None
        self._second_sizes = [size for size in _SECOND_SIZES if size <= largest_second]
        self._counted_from = 0
        self._unconfirmed: Finding | None = None
        self._confirm_by = 0
        self._spots = Evidence(np.full(len(SHARES), _SPOTS_STAKE / len(SHARES)))

    @property
    def total(self) -> float:
        return self.test.total + self._spots.total

    @property
    def is_calm(self) -> bool:
        return self.total < 3 * math.sqrt(self._threshold)

    def add(self, arrival: Arrival, position: int, turn: int, spot_bets: Floats | None) -> bool:
        """As `SequentialTest.add`."""
        observed = self._add(arrival, position, turn, spot_bets)
        if self.changed:
            self._follow_change(arrival, position, turn, observed)
        return observed

    def alarm(self, position: int, turn: int) -> Finding | None:
        """The one that the latest arrival raises, if any."""
        if self.changed:
            return None
        finding = self._find(self.test, position) or self._find_spots(position)
        if finding is None:
            return None
        earlier, self._unconfirmed = self._unconfirmed, None
        if earlier and turn < self._confirm_by:
            finding = replace(earlier, sample=finding.sample, score=finding.score)
        self.changed, self._calm, self.until = True, 0, position + 1
        self._count_from(finding.start)
        return finding

    def carry_on(self, since: Points, until: int) -> None:
        """Take over a change that has had its alarm. `since` are its observations so far."""
        self.changed, self._calm, self.until = True, 0, until
        self._counted_from = self.test.count
        if len(since) >= _FEWEST:
            self._start_second(since[-self._second_sizes[-1] :])

    def hurry_second(self) -> None:
        """Look for the next change from now on, if there is enough to go by."""
        if self._second is None and (fresh := self.test.count - self._counted_from) >= _FEWEST:
            self._start_second(self.test.recent()[0][-fresh:])

    def replay(
        self, points: Points, positions: Indices, turns: Indices, spot_bets: Floats | None
    ) -> None:
        """Take in earlier observations, with no alarm."""
        first = max(len(points) - self.test.window, 0)
        for row, arrival in enumerate(self.test.baseline.reference.meet(points[first:]), first):
            bets = None if spot_bets is None else spot_bets[row]
            self._add(arrival, int(positions[row]), int(turns[row]), bets)
            self._cap()

    def compare_with(self, baseline: Baseline) -> None:
        self.test.compare_with(baseline, shares_known=False)
        self._spots.clear()

    def start_afresh(self) -> None:
        self.changed, self._second, self._unconfirmed = False, None, None
        self.test.start_afresh()
        self._spots.clear()

    def _add(self, arrival: Arrival, position: int, turn: int, spot_bets: Floats | None) -> bool:
        observed = self.test.add(arrival, position, turn)
        if observed and spot_bets is not None:
            self._spots.add(spot_bets ** (1 / (1 + 4 * self.test.habit)))
        return observed

    def _cap(self) -> None:
        for evidence in (*self.test.evidence.values(), self._spots):
            evidence.cap(self._threshold)

    def _find(self, test: SequentialTest, position: int) -> Finding | None:
        if (score := test.total) < self._threshold:
            return None
        (name, age), (points, positions) = test.leader(), test.recent()
        found = explain(test.baseline.reference, points, name, age)
        if found.cause == NEW_SHARES and name != "shares":
            # Perhaps only a burst. If it lasts, the test of shares will say so.
            test.evidence[name].clear()
            return None
        start, showing = int(positions[found.start]), positions[found.showing].tolist()
        return Finding(found.cause, name, start, position + 1, score, showing)

    def _find_spots(self, position: int) -> Finding | None:
        """It shows all the observations since the start; their scores are not at hand here."""
        if self.total < self._threshold or self._spots.total < self.test.total:
            return None
        since = self.test.recent()[1][-max(self._spots.age, 1) :].tolist()
        return Finding(NEW_KIND, SPOTS, since[0], position + 1, self.total, since)

    def _follow_change(self, arrival: Arrival, position: int, turn: int, observed: bool) -> None:
        if self.total >= self._threshold:
            self._calm, self.until = 0, position + 1
            self._cap()
        self._calm += self.is_calm
        if self._calm >= _OVER:
            self.changed, self._second = False, None
            return
        if self._second is not None:
            (arrival,) = self._second.baseline.reference.meet(arrival.point[None])
            self._second.add(arrival, position, turn)
            if finding := self._find(self._second, position):
                self._changed_again(finding, turn)
                return
        if observed:
            self._grow_second()

    def _changed_again(self, finding: Finding, turn: int) -> None:
        self._count_from(finding.start)
        if finding.cause != NEW_SHARES:
            # It may be the way back to normal, so the first test starts afresh and decides.
            self.changed, self._unconfirmed = False, finding
            self.until, self._confirm_by = finding.start, turn + 1 + _CONFIRMING
            self.test.clear()
            self._spots.clear()

    def _count_from(self, start: int) -> None:
        self._second = None
        self._counted_from = self.test.count - int((self.test.recent()[1] >= start).sum())

    def _grow_second(self) -> None:
        held = 0 if self._second is None else len(self._second.baseline.reference)
        fresh = self.test.count - self._counted_from - held
        if not any(held < size <= held + fresh for size in self._second_sizes):
            return
        points = self.test.recent()[0][-fresh:]
        if self._second is not None:
            points = np.concatenate([self._second.baseline.reference.points, points])
        self._start_second(points)

    def _start_second(self, points: Points) -> None:
        self._counted_from = self.test.count - len(points)
        self._second = self._test_of(Baseline.clustered(Reference(points), self._seed))

    def _test_of(self, baseline: Baseline) -> SequentialTest:
        return SequentialTest(baseline, self.test.window, shares_known=False)

    def state(self) -> State:
        second = self._second
        return {
            "test": self.test.state(),
            "spots": self._spots.state(),
            "changed": self.changed,
            "until": self.until,
            "calm": self._calm,
            "second": second and {**second.baseline.state(), **second.state()},
            "counted_from": self._counted_from,
            "unconfirmed": self._unconfirmed and asdict(self._unconfirmed),
            "confirm_by": self._confirm_by,
        }

    def restore(self, state: State) -> None:
        self.test.restore(state["test"])
        self.changed, self._calm = state["changed"], state["calm"]
        self._counted_from, self.until = state["counted_from"], state.get("until", 0)
        if state["second"]:
            self._second = self._test_of(Baseline.from_state(state["second"]))
            self._second.restore(state["second"])
        if state["unconfirmed"]:
            self._unconfirmed = Finding(**state["unconfirmed"])
        first_chance = self._unconfirmed.sample if self._unconfirmed else 0
        self._confirm_by = state.get("confirm_by", first_chance + _CONFIRMING)
        if "spots" in state:
            self._spots.restore(state["spots"])
