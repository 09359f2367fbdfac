"""A stream of blocks against one idea of normal: its alarms, its groups and its history."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Block, Features, Indices, State, ranks
from everlearn._core.events import Event
from everlearn._data.labels import Label
from everlearn._frontend.base import FrontEnd
from everlearn._frontend.patch_front_end import PatchFrontEnd
from everlearn._monitor.alarms import SPOTS, Finding
from everlearn._monitor.baseline import Baseline
from everlearn._monitor.camera_watch import CameraWatch, Shared
from everlearn._monitor.cameras import check_room
from everlearn._monitor.evidence import Floats
from everlearn._monitor.explanation import NEW_LOOK
from everlearn._monitor.groups import FEWEST, Group, find_groups
from everlearn._monitor.history import ACCEPTED, CLOSED, History
from everlearn._monitor.looks import Sample
from everlearn._monitor.normal import Normal, cells_by_label, is_varied
from everlearn._monitor.pool import Arrivals, Pool
from everlearn._monitor.reference import Reference
from everlearn._monitor.space import Points, Space, cosines
from everlearn._monitor.spots import Spots
from everlearn._stats.copies import near_copies

WARM_UP = 300
POOL = 4096
_KEPT = 3072  # when the pool is full
_KEPT_IN_GROUPS = 2048
_AT_ONCE = 128
_SHOTS = 0.22  # nearer than for held-out scores, since each image that is lost delays an alarm


class Watch:
    """Until it is given a reference, it gathers the first `WARM_UP` arrivals as one."""

    def __init__(self, front_end: FrontEnd, false_alarm_every: int, seed: int) -> None:
        self.front_end, self._rate, self._seed = front_end, false_alarm_every, seed
        self.n_seen = 0
        self.history = History()
        self.normal: Normal | None = None
        self.spots: Spots | None = None
        self.cameras: dict[str | None, CameraWatch] = {}
        self._baseline: Baseline | None = None
        self._pool = Pool(self._arrivals(front_end.nothing(), self._no_points(0), []))
        self._grouped: list[Indices] | None = None

    @property
    def changed(self) -> bool:
        return any(camera.changed for camera in self.cameras.values())

    @property
    def warming_up(self) -> int:
        return 0 if self.normal else WARM_UP - len(self._pool)

    @property
    def arrivals(self) -> Arrivals:
        return self._pool.all()

    def set_normal(
        self, block: Block, labels: Sequence[Label | None], *, shares_known: bool
    ) -> None:
        block = self._bare(replace(block, tokens=None))
        rows = self._rows(block)
        space = Space.around(rows)
        cells = cells_by_label(labels)
        is_sorted = cells.any() and (np.diff(cells) >= 0).all()
        # Without classes to go by, a small one would be taken for shots of one thing.
        things = None if None in labels else near_copies(rows, cells, _SHOTS)
        reference = Reference(
            space(rows), things=things, is_in_order=shares_known and not is_sorted
        )
        shown = replace(block, features=None, findings=None)[np.arange(len(block))]
        self.normal = Normal(space, shown, list(labels))
        if shares_known:
            self._baseline = Baseline.clustered(reference, self._seed, shares_known=True)
        else:
            self._baseline = Baseline(reference, cells, shares_known=False)

    def set_spots(self, spots: Spots | None) -> None:
        """What is held of the arrivals' findings stays, since their scores have one scale."""
        self.spots, self.front_end = spots, self.front_end.giving_tokens(spots is not None)
        self._keep(replace(self.arrivals, block=self._bare(self.arrivals.block)))

    def maps_of(self, block: Block) -> Floats | None:
        if not self.spots or block.findings is None:
            return None
        maps = self.spots.gauge.unpacked(block.findings).maps
        return np.asarray(maps).reshape(-1, *self.front_end.grid)

    def take(
        self, block: Block, names: Sequence[str | None], times: Sequence[float]
    ) -> list[Finding]:
        check_room(self.cameras, names)
        block, findings, done = self._bare(block), [], 0
        while done < len(block):
            room = (POOL if self.normal else WARM_UP) - len(self._pool)
            part = slice(done, done := done + min(room, _AT_ONCE))
            findings += self._take(block[part], [*map(self._camera, names[part])], times[part])
            if self.normal is None and len(self._pool) == WARM_UP:
                self.end_warm_up()
            elif len(self._pool) == POOL:
                self._make_room()
        return findings

    def end_warm_up(self) -> None:
        gathered = self.arrivals
        if is_varied(gathered.block):  # else it starts again
            self.set_normal(gathered.block, [None] * len(gathered), shares_known=True)
            for camera in self.cameras.values():
                camera.arm(self._shared())
        self._keep(gathered[:0])

    def groups(self) -> list[Group]:
        return [self._group(self.arrivals[rows]) for rows in self._group_rows()]

    def dismiss(self, image_ids: Collection[int]) -> None:
        self._keep(self.arrivals[~np.isin(self.arrivals.block.ids, list(image_ids))])

    def accept_all(self) -> None:
        assert self.normal
        assert self._baseline
        seen = self.arrivals[self.arrivals.observed]
        lasting = [camera for camera in self.cameras.values() if camera.lasts]
        since = {c: (seen.cameras == c.number) & (seen.positions >= c.latest[0]) for c in lasting}
        # What came before a change is in the reference's likeness already.
        new = seen[np.any([*since.values()], axis=0)] if lasting else seen
        if self.spots:
            self.spots = self.spots.accepting(self._scores(new.block))
        self.normal, reference = self.normal.extended(
            self._baseline.reference,
            replace(new.block, findings=None),
            new.points,
            self._seed,
            new_era=bool(lasting),
        )
        known = self._baseline.shares_known
        self._baseline = Baseline.clustered(reference, self._seed, shares_known=known)
        for camera in self.cameras.values():
            camera.arm(self._shared())
        for camera, rows in since.items():
            camera.carry_on(seen[rows].points)
        self._keep(seen[:0])

    def accept(self, alarm: Event, end: int) -> None:
        """What its camera showed from its start up to position `end`."""
        sample = self._sample(self._observations(alarm, end))
        self.cameras[alarm.camera].accept(alarm.sample, alarm.start, end, sample)
        self.history.statuses[alarm.sample], self._grouped = ACCEPTED, None

    def close(self, alarm: Event) -> None:
        self.cameras[alarm.camera].close(alarm.sample)
        self.history.statuses[alarm.sample] = CLOSED

    def reopen(self, alarm: Event) -> None:
        since = self._observations(alarm, self.n_seen).points
        self.cameras[alarm.camera].reopen(alarm.sample, since)
        del self.history.statuses[alarm.sample]
        self._grouped = None

    def erase(self, image_ids: Collection[int]) -> None:
        """Drop these images and the reference's, wherever else they are held."""
        gone = [*image_ids, *(self.normal.block.ids.tolist() if self.normal else [])]
        self.dismiss(gone)
        self.history.erase()
        for camera in self.cameras.values():
            camera.erase(gone)

    def warm_up_again(self) -> None:
        self.normal = self._baseline = None
        self._keep(self.arrivals[:0])
        for camera in self.cameras.values():
            camera.arm(None)

    def adopt(self, other: "Watch") -> None:
        """Take the reference of `other`, and judge the arrivals that are held by that."""
        assert other.normal
        self._baseline, self.normal = other._baseline, other.normal  # noqa: SLF001
        self.set_spots(other.spots)
        if self.spots:  # a spot that has been taught stands out no longer
            held = self.arrivals.block
            np.asarray(held.findings)[np.isin(held.ids, self.normal.block.ids)] = np.nan
        points = self._points(self.arrivals.block)
        self._keep(replace(self.arrivals, packed_points=points.astype(np.int16)))
        shared = self._shared()
        assert shared
        for camera in self.cameras.values():
            own = self.arrivals[self.arrivals.cameras == camera.number]
            seen, turns = own[own.observed], np.arange(-len(own), 0)[own.observed] + camera.n_seen
            camera.take_over(shared, seen.points, seen.positions, turns, self._scores(seen.block))

    def _shared(self) -> Shared | None:
        if self._baseline is None or self.normal is None:
            return None
        return Shared(self._baseline, self.normal.space, self.spots, self._rate, self._seed)

    def _camera(self, name: str | None) -> CameraWatch:
        if name not in self.cameras:
            self.cameras[name] = CameraWatch(name, len(self.cameras))
            self.cameras[name].arm(self._shared())
        return self.cameras[name]

    def _take(
        self, part: Block, cameras: list[CameraWatch], times: Sequence[float]
    ) -> list[Finding]:
        points = self._points(part) if self.normal else self._no_points(len(part))
        arrivals, scores = self._arrivals(part, points, cameras), self._scores(part)
        met = self._baseline.reference.meet(points) if self._baseline else None
        found: dict[int, Finding] = {}
        for row, camera in enumerate(cameras):
            if met:
                position, sample = self.n_seen + row, partial(self._sample, arrivals, row)
                arrivals.observed[row], finding = camera.add(
                    met[row], position, scores[row], sample
                )
                self.history.note_evidence(position, max(c.level for c in self.cameras.values()))
                found |= {row: finding} if finding else {}
            camera.n_seen, camera.last_time = camera.n_seen + 1, times[row]
        self._pool.add(arrivals)
        self.n_seen, self._grouped = self.n_seen + len(part), None
        for row, finding in found.items():
            assert self.normal
            assert self._baseline
            alarm = self._clearest_first(finding), cameras[row].name, times[row]
            reference = self._baseline.reference
            self.history.note_alarm(*alarm, self.arrivals, self.normal, reference, self.maps_of)
        return [*found.values()]

    def _observations(self, alarm: Event, end: int) -> Arrivals:
        held = self.arrivals
        own = held.observed & (held.cameras == self.cameras[alarm.camera].number)
        return held[own & (held.positions >= alarm.start) & (held.positions < end)]

    def _sample(self, arrivals: Arrivals, row: int | None = None) -> Sample:
        arrivals = arrivals if row is None else arrivals[row : row + 1]
        block = arrivals.block
        rows = self._rows(block) if len(block) else self._no_points(0)[:, :-1]
        return Sample(rows, block.ids, arrivals.positions, self._scores(block))

    def _clearest_first(self, finding: Finding) -> Finding:
        if finding.test != SPOTS:
            return finding
        since = self.arrivals[np.isin(self.arrivals.positions, finding.showing)]
        order = np.argsort(-self._scores(since.block), kind="stable")
        return replace(finding, showing=since.positions[order].tolist())

    def _scores(self, block: Block) -> Floats:
        if not self.spots:
            return np.full(len(block), np.nan)
        return np.asarray(self.spots.gauge.unpacked(np.asarray(block.findings)).scores)

    def _make_room(self) -> None:
        """Ordinary images go first, the oldest of the busiest camera before the others."""
        grouped = np.sort(np.concatenate([np.zeros(0, np.int64), *self._group_rows()]))
        worth = -ranks(self.arrivals.cameras[::-1].astype(np.int64))[::-1]
        worth[grouped[-_KEPT_IN_GROUPS:]] += POOL
        self._keep(self.arrivals[np.sort(worth.argsort(kind="stable")[-_KEPT:])])

    def _group_rows(self) -> list[Indices]:
        if self._baseline is None:
            return []
        if self._grouped is None:
            held, is_normal = self.arrivals, np.zeros(len(self._pool), bool)
            for camera in self.cameras.values():
                is_normal |= (held.cameras == camera.number) & camera.was_accepted(held.positions)
            rows = np.flatnonzero(~is_normal)
            held = held[rows] if is_normal.any() else held
            groups = [
                self._not_accepted(held, own) for own in find_groups(self._baseline.reference, held)
            ]
            groups = sorted((own for own in groups if len(own) >= FEWEST), key=len, reverse=True)
            if self.spots:
                groups = self.spots.regrouped(
                    groups,
                    np.asarray(held.block.findings),
                    held.observed,
                    self._after_new_look(held),
                )
            self._grouped = [rows[own] for own in groups]
        return self._grouped

    def _after_new_look(self, held: Arrivals) -> NDArray[np.bool_]:
        """Whether the last change of its camera before each arrival was one of look."""
        marks = np.zeros(len(held), bool)
        for alarm in self.history.alarms:
            is_own = held.cameras == self.cameras[alarm["camera"]].number
            marks[is_own & (held.positions >= alarm["start"])] = alarm["cause"] == NEW_LOOK
        return marks

    def _not_accepted(self, held: Arrivals, group: Indices) -> Indices:
        """Less the images of each camera that has accepted their kind."""
        cameras, numbers = [*self.cameras.values()], held.cameras[group]
        new = [
            k for k in np.unique(numbers) if cameras[k].finds_new(held[group[numbers == k]].points)
        ]
        return group[np.isin(numbers, new)]

    def _group(self, members: Arrivals) -> Group:
        assert self.normal
        assert self._baseline
        nearest = cosines(members.points, self._baseline.reference.points).argmax(axis=1)
        names = [*self.cameras]
        return Group(
            id=int(members.positions[0]),
            positions=members.positions.tolist(),
            sources=members.block.sources.tolist(),
            cameras=[names[number] for number in members.cameras],
            nearest_label=self.normal.commonest_label(nearest),
            image_ids=members.block.ids.tolist(),
            previews=members.block.images,
            maps=self.maps_of(members.block),
        )

    def _keep(self, arrivals: Arrivals) -> None:
        self._pool, self._grouped = Pool(arrivals), None

    def _bare(self, block: Block) -> Block:
        """Without patch features, which are larger than their pixels and quick to make again."""
        features = None if isinstance(self.front_end, PatchFrontEnd) else block.features
        block = replace(block, features=features, patches=None)
        if self.spots:
            return self.spots.examined(block, math.prod(self.front_end.grid))
        return replace(block, tokens=None, findings=None)

    def _points(self, block: Block) -> Points:
        assert self.normal
        return self.normal.space(self._rows(block))

    def _rows(self, block: Block) -> Features:
        """Without a backbone's early layer, which would report every change of light."""
        rows = self.front_end.complete(block).rows
        assert rows is not None
        return rows[:, : self.front_end.content_width]

    def _no_points(self, count: int) -> Points:
        return np.zeros((count, self.front_end.content_width + 1), np.float32)

    def _arrivals(self, block: Block, points: Points, cameras: list[CameraWatch]) -> Arrivals:
        positions = np.arange(self.n_seen, self.n_seen + len(block))
        numbers = np.array([camera.number for camera in cameras], np.uint8)
        return Arrivals(
            block, positions, points.astype(np.int16), np.ones(len(block), bool), numbers
        )

    def state(self) -> State:
        return {
            "n_seen": self.n_seen,
            "history": self.history.state(),
            "normal": self.normal and self.normal.state(),
            "baseline": self._baseline and self._baseline.state(),
            "cameras": [camera.state() for camera in self.cameras.values()],
            "spots": self.spots and self.spots.state(),
            "pool": self.arrivals.state(),
        }

    def restored(self, state: State) -> Self:
        state = state if "cameras" in state else _with_one_camera(state)
        self.n_seen, self.history = state["n_seen"], History.from_state(state["history"])
        self.normal = state["normal"] and Normal.from_state(state["normal"])
        self._baseline = state["baseline"] and Baseline.from_state(state["baseline"])
        self._keep(Arrivals.from_state(state["pool"]))
        self.set_spots(Spots.from_state(state["spots"]) if state.get("spots") else None)
        for number, own in enumerate(state["cameras"]):
            self.cameras[own["name"]] = CameraWatch(own["name"], number)
            self.cameras[own["name"]].restore(own, self._shared())
        return self


def _with_one_camera(state: State) -> State:
    """A file of format 4 has one test, which holds its own reference."""
    alarms, last = state["alarms"], [{"start": 0, "sample": 0}, *state["history"]["alarms"]][-1]
    camera = {"name": None, "n_seen": state["n_seen"], "latest": (last["start"], last["sample"])}
    cameras = [{**camera, "alarms": alarms}] if state["n_seen"] else []
    return {**state, "baseline": alarms and alarms["test"], "cameras": cameras}
