"""How much an image adds to those just before it. A clip or a burst repeats itself."""

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import State
from everlearn._monitor.reference import CLIP, Arrival
from everlearn._monitor.space import cosines

_FAR = slice(56, 88)  # lags beyond the longest burst
_HABIT_SPAN = 400
_RUN_SPAN = 4
# Levels of kinship between successive observations.
_SHUFFLED, _BURSTY, _IN_A_RUN = 0.12, 0.32, 0.7


class Clips:
    """Picks the observations of a stream: of a clip, one frame in `CLIP`."""

    def __init__(self, width: int) -> None:
        self._last = np.zeros(width, np.float32)
        self._passed_over = 0

    def is_observation(self, arrival: Arrival) -> bool:
        to_last = float(cosines(arrival.point, self._last))
        self._last = arrival.point
        # When the reference holds this very frame, it holds the ones on either side too.
        bar = min(arrival.cosines[-3 if arrival.is_in_reference else -1], arrival.copy_cosine)
        follows = to_last >= bar and self._passed_over < CLIP - 1
        self._passed_over = self._passed_over + 1 if follows else 0
        return not follows

    def state(self) -> State:
        return {"last": self._last, "passed_over": self._passed_over}

    def restore(self, state: State) -> None:
        self._last = state["last"]
        self._passed_over = state["passed_over"]


class Bursts:
    """Measures how much more often than by chance successive observations have one subject."""

    def __init__(self) -> None:
        self._run = 0.0
        self._habit = 0.0

    @property
    def habit(self) -> float:
        """0 for a stream that has been shuffled of late, up to 1 for one that comes in bursts."""
        return min(max((self._habit - _SHUFFLED) / (_BURSTY - _SHUFFLED), 0), 1)

    @property
    def weight(self) -> float:
        """The part of a fresh observation that the latest one is worth."""
        return 1 / (1 + 4 * self.habit + 3 * max(self._run - _IN_A_RUN, 0))

    def add(self, kinship: NDArray[np.float32]) -> None:
        """`kinship` is an observation's to those before it, the latest first."""
        if not len(kinship):
            return
        near = float(kinship[:3].mean())
        far = float(kinship[_FAR].mean()) if len(kinship) > _FAR.start else 0
        self._run += (min(near, 3) - self._run) / _RUN_SPAN
        self._habit += (near - far - self._habit) / _HABIT_SPAN

    def state(self) -> State:
        return {"run": self._run, "habit": self._habit}

    def restore(self, state: State) -> None:
        self._run, self._habit = state["run"], state["habit"]
