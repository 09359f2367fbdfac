"""The sequential test: every bet against one reference, settled image by image."""

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Indices, State
from everlearn._monitor import shares, subjects
from everlearn._monitor.baseline import Baseline
from everlearn._monitor.distance import distance_bet
from everlearn._monitor.evidence import Evidence, Floats
from everlearn._monitor.reference import CLIP, Arrival
from everlearn._monitor.residuals import COMPANY, LOOK, Residuals
from everlearn._monitor.space import Points, cosines
from everlearn._monitor.thinning import Bursts, Clips, Narrowness

# The stakes add up to more than 1. The bets are cautious, and a sum passes its threshold in a
# leap, so at 1 false alarms came more rarely than asked, and true ones later.
_STAKES = {
    "company": np.full(COMPANY, 1 / COMPANY),
    "look": np.full(LOOK, 0.5 / LOOK),
    "distance": np.array([0.1]),
    "shares": np.array([0.2 * shares.BLOCK]),
}
_SMALL_AND_LARGE = [200, 600]  # references; the shares in a small one are mostly chance


class SequentialTest:
    """Evidence that the latest arrivals are not like a baseline's reference.

    Args:
        window: How many of the latest observations it holds.
        shares_known: Whether the cells are as frequent in the reference as in this stream.
        is_part: Whether this stream is one camera's part of what the reference stands for.
    """

    def __init__(
        self, baseline: Baseline, window: int, *, shares_known: bool, is_part: bool = False
    ) -> None:
        reference = baseline.reference
        self.evidence = {name: Evidence(stakes) for name, stakes in _STAKES.items()}
        self.count = self._last_turn = 0
        self._clips = Clips(reference)
        self._bursts = Bursts()
        self._narrowness = Narrowness() if is_part else None
        self._points = np.zeros((window, reference.points.shape[1]), np.int16)
        self._subjects = np.zeros((window, subjects.WIDTH), np.float32)
        self._positions = np.zeros(window, np.int64)
        self.compare_with(baseline, shares_known=shares_known)

    def compare_with(
        self, baseline: Baseline, *, shares_known: bool, sums: Floats | None = None
    ) -> None:
        """Its observations stay, and its evidence goes. The points must be of the same space."""
        self.baseline, self._shares_known = baseline, shares_known
        reference, wanders = baseline.reference, baseline.process.wanders
        self._shares = shares.Shares(reference, baseline.cells, known=shares_known, wanders=wanders)
        is_steady = shares_known and len(reference.eras) == 1 and not wanders
        self._leeway = float(np.interp(reference.count * is_steady, _SMALL_AND_LARGE, [1, 0]))
        self._residuals = Residuals(baseline.process, self._points)
        if held := self.count and reference.meet(self._points[: self.count].astype(np.float32)):
            self._subjects[: len(held)] = [arrival.subject for arrival in held]
            self._residuals.refill(held, self._slots(), sums)
        self.clear()

    @property
    def window(self) -> int:
        return len(self._points)

    @property
    def total(self) -> float:
        return sum(evidence.total for evidence in self.evidence.values())

    @property
    def habit(self) -> float:
        """0 for a stream that has been shuffled of late, up to 1 for one that comes in bursts."""
        return self._bursts.habit

    def leader(self) -> tuple[str, int]:
        """The test with the most evidence, and for how many observations it has been gaining."""
        name = max(self.evidence, key=lambda name: self.evidence[name].total)
        age = self.evidence[name].age
        return name, (age + 2) * shares.BLOCK if name == "shares" else age

    def recent(self) -> tuple[Points, Indices]:
        """The latest observations and their positions, oldest first."""
        slots = self._slots()[::-1]
        return self._points[slots].astype(np.float32), self._positions[slots]

    def add(self, arrival: Arrival, position: int, turn: int) -> bool:
        """Take the next arrival, and say whether it told anything new.

        `position` is its place in the whole stream, and `turn` among its own camera's images.
        """
        if not self._clips.is_observation(arrival):
            return False
        slots, cell = self._slots(), self.baseline.cells[arrival.nearest[0]]
        if (e_value := self._shares.bet(cell, self._bursts.habit)) is not None:
            self.evidence["shares"].add(e_value)
        to_recent = cosines(arrival.point, self._points.astype(np.float32))[slots]
        images = min(turn - self._last_turn, CLIP) if len(slots) else 1
        if images < CLIP and to_recent.max(initial=-1) > arrival.copy_cosine:
            return False
        slot = self.count % self.window
        self._points[slot], self._positions[slot] = arrival.point, position
        self._subjects[slot] = arrival.subject
        self.count, self._last_turn = self.count + 1, turn
        self._bet(arrival, to_recent[: self.window - 1], images)
        return True

    def clear(self) -> None:
        for evidence in self.evidence.values():
            evidence.clear()

    def start_afresh(self) -> None:
        """All that stays is what it has learned of the stream's usual shares and bursts."""
        self.clear()
        self._shares.forget_recent()
        self.count, self._residuals = 0, Residuals(self.baseline.process, self._points)

    def _bet(self, arrival: Arrival, to_recent: NDArray[np.float32], images: int) -> None:
        slots = self._slots()
        kinship = self.baseline.reference.kinship(arrival.subject, self._subjects)[slots[1:]]
        burst = self._bursts.add(kinship)
        weight, in_burst = 1 / (1 + 4 * burst), burst * np.clip(kinship / 2, 0, 1)
        if self._narrowness:
            in_burst = np.maximum(in_burst, self._narrowness.add(kinship))
        bets = self._residuals.add(arrival, slots, to_recent, in_burst, max(self._leeway, burst))
        self.evidence["company"].add(bets[:COMPANY] ** weight)
        self.evidence["look"].add(bets[COMPANY:] ** weight)
        far = distance_bet(self.baseline.reference, arrival)
        self.evidence["distance"].add(far ** max(weight, images / CLIP), images)

    def _slots(self) -> Indices:
        """Where the latest observations are kept, the latest first."""
        return np.arange(self.count - 1, max(self.count - self.window, 0) - 1, -1) % self.window

    def _parts(self) -> dict[str, Clips | Bursts | Narrowness | shares.Shares | Evidence]:
        sums = {f"{name}_evidence": evidence for name, evidence in self.evidence.items()}
        habits = {"narrowness": self._narrowness} if self._narrowness else {}
        return {
            "clips": self._clips,
            "bursts": self._bursts,
            "shares": self._shares,
            **sums,
            **habits,
        }

    def state(self) -> State:
        return {
            "shares_known": self._shares_known,
            "count": self.count,
            "last_turn": self._last_turn,
            "points": self._points[: self.count],
            "positions": self._positions[: self.count],
            "sums": self._residuals.sums,
            **{name: part.state() for name, part in self._parts().items()},
        }

    def restore(self, state: State) -> None:
        points, positions = state["points"], state["positions"]
        self.count = state["count"]
        self._points[: len(points)], self._positions[: len(points)] = points, positions
        self._last_turn = state.get("last_turn", int(positions.max(initial=0)))
        self.compare_with(self.baseline, shares_known=state["shares_known"], sums=state.get("sums"))
        for name, part in self._parts().items():
            part.restore(state[name])
