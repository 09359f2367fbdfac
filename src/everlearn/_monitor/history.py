"""What a monitor remembers of its stream in order to show it, in bounded room."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from everlearn._core.block import Block, State
from everlearn._data.labels import Label
from everlearn._monitor.alarms import SPOTS, Finding
from everlearn._monitor.explanation import NEW_KIND, NEW_LOOK, NEW_SHARES
from everlearn._monitor.normal import Normal
from everlearn._monitor.pool import Arrivals
from everlearn._monitor.reference import Reference
from everlearn._monitor.space import cosines

OPEN, ACCEPTED, CLOSED = "open", "accepted", "closed"

_MOST_BINS = 1000
_MOST_ALARMS = 50
_PICTURES = 8
_SHOWN = ("positions", "sources", "after", "after_ids", "before", "before_ids", "before_labels")
_SPOTTED = "Images with unusual spots have become common."


class History:
    """The evidence along the stream, the pictures of the latest alarms, and the status of all."""

    def __init__(self) -> None:
        self._alarms: list[State] = []
        self.statuses: dict[int, str] = {}
        """By `sample`, of the alarms that are not open."""
        self._peaks: list[float] = []
        self._step = 1

    def note_evidence(self, position: int, evidence: float) -> None:
        while position >= _MOST_BINS * self._step:
            self._peaks = [max(self._peaks[k : k + 2]) for k in range(0, len(self._peaks), 2)]
            self._step *= 2
        self._peaks += [1.0] * (position // self._step + 1 - len(self._peaks))
        self._peaks[-1] = max(self._peaks[-1], evidence)

    def note_alarm(
        self,
        finding: Finding,
        camera: str | None,
        time: float,
        arrivals: Arrivals,
        normal: Normal,
        reference: Reference,
        maps_of: Callable[[Block], object],
    ) -> None:
        held = [position for position in finding.showing if position in arrivals.positions]
        after = arrivals[arrivals.positions.searchsorted(held[:_PICTURES])]
        nearest = cosines(after.points, reference.points).argmax(axis=1)
        before = nearest
        if finding.cause == NEW_SHARES:  # their likes would look the same; show the old mix
            before = np.arange(0, len(reference), math.ceil(len(reference) / _PICTURES))
        label = normal.commonest_label(nearest)
        alarm = {
            "cause": finding.cause,
            "start": finding.start,
            "sample": finding.sample,
            "camera": camera,
            "time": time,
            "nearest_label": label,
            "summary": _SPOTTED if finding.test == SPOTS else summary_of(finding.cause, label),
            "positions": after.positions.tolist(),
            "sources": after.block.sources.tolist(),
            "after": after.block.images,
            "after_maps": maps_of(after.block),
            "before": normal.block.images[before],
            "after_ids": after.block.ids.tolist(),
            "before_ids": normal.block.ids[before].tolist(),
            "before_labels": [normal.labels[row] for row in before],
        }
        self._alarms = [*self._alarms, alarm][-_MOST_ALARMS:]

    @property
    def alarms(self) -> list[State]:
        return [
            {**each, "status": self.statuses.get(each["sample"], OPEN)} for each in self._alarms
        ]

    def erase(self) -> None:
        """Its alarms lose their pictures, and the name of any class."""
        for alarm in self._alarms:
            alarm |= {name: alarm[name][:0].copy() for name in _SHOWN}
            alarm |= {"after_maps": None, "nearest_label": None}
            if alarm["summary"] != _SPOTTED:
                alarm["summary"] = summary_of(alarm["cause"], None)

    def evidence(self) -> State:
        """Its peak in each run of `step` images."""
        return {"step": self._step, "peaks": list(self._peaks)}

    def state(self) -> State:
        return {
            "alarms": self._alarms,
            "statuses": sorted(self.statuses.items()),
            **self.evidence(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        history = cls()
        unsaid = {"camera": None, "time": None}  # in a file of format 4
        history._alarms = [each if "time" in each else each | unsaid for each in state["alarms"]]
        history.statuses = dict(state.get("statuses", []))
        history._step, history._peaks = state["step"], state["peaks"]
        return history


def summary_of(cause: str, label: Label | None) -> str:
    if cause == NEW_LOOK:
        return "Known kinds of image changed their look."
    if cause == NEW_KIND:
        likeness = "" if label is None else f", most like {label}"
        return f"A new kind of image arrived{likeness}."
    more = "" if label is None else f", with more of {label}"
    return f"Only the shares of known kinds moved{more}."
