"""One camera's part of the stream: its test, its latest alarm, and what was accepted of it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Indices, State
from everlearn._monitor.alarms import Alarms, Finding
from everlearn._monitor.baseline import Baseline
from everlearn._monitor.evidence import Floats
from everlearn._monitor.explanation import NEW, newness
from everlearn._monitor.looks import Look, Sample, within
from everlearn._monitor.reference import Arrival
from everlearn._monitor.sequential import SequentialTest
from everlearn._monitor.space import Points, Space
from everlearn._monitor.spots import Spots

_ROOMY = 16  # the first so many cameras have the large room


@dataclass(frozen=True)
class Room:
    """In observations: the latest that a test holds, a second test's reference, and a look."""

    window: int
    second: int
    look: int


_LARGE, _SMALL = Room(300, 1024, 256), Room(96, 64, 64)


@dataclass(frozen=True)
class Shared:
    """What is normal for every camera."""

    baseline: Baseline
    space: Space
    spots: Spots | None
    false_alarm_every: int
    seed: int


class CameraWatch:
    """It is tested against the shared baseline, or one of its own once a look has been accepted.

    An accepted change that still lasts is followed as any other is, but in silence. Its look goes
    on growing, since an alarm may be accepted after a dozen images, and counts once it has ended.

    Attributes:
        level: Its evidence of a change that nobody has accepted.
        latest: The `start` and the `sample` of its latest alarm.
    """

    def __init__(self, name: str | None, number: int) -> None:
        self.name, self.number = name, number
        self.n_seen, self.level = 0, 0.0
        self.last_time: float | None = None
        self.latest = (0, 0)
        self._room = _LARGE if number < _ROOMY else _SMALL
        self._looks: list[Look] = []
        self._growing: Look | None = None
        self._was_lasting = False  # when its latest alarm was accepted or closed
        self._shared: Shared | None = None
        self._spots: Spots | None = None
        self._alarms: Alarms | None = None

    @property
    def lasts(self) -> bool:
        """Whether the change behind its latest alarm still lasts, accepted or not."""
        return self._alarms is not None and self._alarms.changed

    @property
    def changed(self) -> bool:
        return self.lasts and self._growing is None

    def describe(self) -> State:
        return {name: getattr(self, name) for name in ("name", "n_seen", "changed", "last_time")}

    def arm(self, shared: Shared | None, *, shares_known: bool = True) -> None:
        """Start afresh. A named camera may see only some of what the reference holds."""
        self._shared, self._alarms, self.level = shared, None, 0.0
        if shared:
            baseline, is_named = self._baseline(), self.name is not None
            known = shares_known and baseline.shares_known and not is_named
            test = SequentialTest(baseline, self._room.window, shares_known=known, is_part=is_named)
            self._alarms = Alarms(test, shared.false_alarm_every, shared.seed, self._room.second)
        else:
            self._settle()

    def add(
        self, arrival: Arrival, position: int, score: float, sample: Callable[[], Sample]
    ) -> tuple[bool, Finding | None]:
        """Whether the arrival was an observation, and the alarm that it raised."""
        assert self._alarms
        assert self._shared
        if (baseline := self._alarms.test.baseline) is not self._shared.baseline:
            (arrival,) = baseline.reference.meet(arrival.point[None])
        bets = self._spots.bets(np.array([score]))[0] if self._spots else None
        observed = self._alarms.add(arrival, position, self.n_seen, bets)
        if (look := self._growing) and observed and len(look.sample.ids) < self._room.look:
            self._growing = replace(look, sample=look.sample.joined(sample()))
        self._settle()
        if finding := self._alarms.alarm(position, self.n_seen):
            self.latest, self._was_lasting = (finding.start, finding.sample), False
        self.level = 0.0 if self._growing else self._alarms.total
        return observed, finding

    def carry_on(self, since: Points) -> None:
        """After `arm`: its change goes on, with these observations so far."""
        assert self._alarms
        self._alarms.carry_on(since, self.latest[1])

    def take_over(
        self, shared: Shared, points: Points, positions: Indices, turns: Indices, scores: Floats
    ) -> None:
        """Judge its observations by another reference. A change lasts only if it is one there."""
        lasted = self.lasts
        self.arm(shared, shares_known=False)
        assert self._alarms
        bets = self._spots.bets(scores) if self._spots else None
        self._alarms.replay(points, positions, turns, bets)
        # Among very many cameras, too few of its images may be held to tell.
        is_unsure = self._room is _SMALL and len(points) < self._room.second
        if lasted and (is_unsure or not self._alarms.is_calm):
            self._alarms.carry_on(
                points[positions >= self.latest[0]], int(positions.max(initial=0))
            )
        self._settle()

    def accept(self, alarm: int, start: int, end: int, sample: Sample) -> None:
        """`sample` is what is held of its observations from `start` to `end`."""
        is_latest = alarm == self.latest[1]
        if is_latest:
            self._was_lasting = self.lasts
        if self._alarms and is_latest and self.lasts:
            self._growing, self.level = Look(alarm, start, None, sample.thinned(self._room.look)), 0
            self._alarms.hurry_second()
            return
        if self._alarms and is_latest:
            sample = sample.at(sample.positions < max(self._alarms.until, alarm))
        self._set_looks([*self._looks, Look(alarm, start, end, sample.thinned(self._room.look))])

    def close(self, alarm: int) -> None:
        if self._alarms and alarm == self.latest[1]:
            self._was_lasting, self.level = self.lasts, 0.0
            self._alarms.start_afresh()

    def reopen(self, alarm: int, since: Points) -> None:
        """`since` is what is held of its observations from that alarm's start."""
        if self._growing and self._growing.alarm == alarm:
            self._growing = None
        if any(look.alarm == alarm for look in self._looks):
            self._set_looks([look for look in self._looks if look.alarm != alarm])
        if self._alarms and alarm == self.latest[1] and self._was_lasting and not self.lasts:
            self.carry_on(since)

    def erase(self, ids: Collection[int]) -> None:
        """These images leave its looks. It must be armed again."""

        def without(look: Look) -> Look:
            return replace(look, sample=look.sample.at(~np.isin(look.sample.ids, list(ids))))

        self._looks = [*map(without, self._looks)]
        self._growing = self._growing and without(self._growing)

    def was_accepted(self, positions: Indices) -> NDArray[np.bool_]:
        covered = np.zeros(len(positions), bool)
        for look in filter(None, [*self._looks, self._growing]):
            covered |= look.covers(positions)
        return covered

    def finds_new(self, points: Points) -> bool:
        """Whether images that the shared reference lacks are missing from its looks too."""
        if not (self._looks and self._alarms):
            return True
        return newness(self._alarms.test.baseline.reference, points) > NEW

    def _settle(self) -> None:
        if (look := self._growing) and not self.lasts:
            self._growing, until = None, self._alarms.until if self._alarms else 0
            end = until or int(look.sample.positions.max(initial=0)) + 1
            self._set_looks([*self._looks, look.ended(max(end, look.alarm))])

    def _set_looks(self, looks: list[Look]) -> None:
        self._looks = within(looks, 2 * self._room.look)
        if self._alarms:
            self._alarms.compare_with(self._baseline())

    def _baseline(self) -> Baseline:
        """It also says how often spots may stand out for this camera."""
        assert self._shared
        shared, self._spots = self._shared, self._shared.spots
        if not self._looks:
            return shared.baseline
        if shared.spots:
            scores = np.concatenate([look.sample.scores for look in self._looks])
            self._spots = shared.spots.accepting(scores)
        reference = shared.baseline.reference
        eras = [shared.space(look.sample.rows) for look in self._looks]
        reference = reference.extended(reference.sample(2 * self._room.look, shared.seed), eras)
        return Baseline.clustered(reference, shared.seed)

    def state(self) -> State:
        return {
            **{name: getattr(self, name) for name in ("name", "n_seen", "last_time", "latest")},
            "level": float(self.level),
            "was_lasting": self._was_lasting,
            "looks": [look.state() for look in self._looks],
            "growing": self._growing and self._growing.state(),
            "alarms": self._alarms and self._alarms.state(),
        }

    def restore(self, state: State, shared: Shared | None) -> None:
        self._looks = [*map(Look.from_state, state.get("looks", []))]
        self.arm(shared)
        if self._alarms:
            self._alarms.restore(state["alarms"])
        self.n_seen, self.last_time = state["n_seen"], state.get("last_time")
        self.latest, self.level = tuple(state["latest"]), state.get("level", 0.0)
        self._was_lasting = state.get("was_lasting", False)
        self._growing = Look.from_state(state["growing"]) if state.get("growing") else None
