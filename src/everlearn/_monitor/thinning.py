"""How much an image adds to those just before it. A clip or a burst repeats itself."""

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import State
from everlearn._monitor.reference import CLIP, Arrival, Reference
from everlearn._monitor.space import cosines

_FAR = slice(56, 88)  # lags beyond the longest burst
_HABIT_SPAN = 400
_RUN_SPAN = 4
# Levels of kinship between successive observations.
_SHUFFLED, _BURSTY, _IN_A_RUN = 0.12, 0.32, (1, 1.5)
_SMOOTH, _SMOOTHEST = 4, 16  # frames in step with time, beyond those that were not
_BROAD, _NARROW = 0.1, 0.3  # levels of kinship between any two observations of a camera
_OF_A_BURST = 0.7


class Clips:
    """Picks the observations of a stream: of a clip, one frame in `CLIP`.

    Different images of a new kind are also nearer to each other than to the reference. But they
    are neither nearly the same, nor the nearer the closer they come in time.
    """

    def __init__(self, reference: Reference) -> None:
        self._latest = np.zeros((3, reference.points.shape[1]), np.float32)
        is_video = reference.count * _SMOOTH < len(reference)
        self._passed_over, self._smoothness = 0, _SMOOTHEST * is_video

    def is_observation(self, arrival: Arrival) -> bool:
        last, second, third = cosines(arrival.point, self._latest).tolist()
        self._latest = np.vstack([arrival.point, self._latest[:-1]])
        is_close = last > arrival.shot_cosine
        self._smoothness += 1 if last > second > third else is_close - 1
        self._smoothness = min(max(self._smoothness, 0), _SMOOTHEST)
        is_frame = is_close or self._smoothness >= _SMOOTH
        # When the reference holds this very frame, it holds the ones on either side too.
        bar = min(arrival.cosines[-3 if arrival.is_in_reference else -1], arrival.copy_cosine)
        follows = is_frame and last >= bar and self._passed_over < CLIP - 1
        self._passed_over = self._passed_over + 1 if follows else 0
        return not follows

    def state(self) -> State:
        counts = {"passed_over": self._passed_over, "smoothness": self._smoothness}
        return {"last": self._latest, **counts}

    def restore(self, state: State) -> None:
        self._latest[:] = state["last"]
        self._passed_over = state["passed_over"]
        self._smoothness = state.get("smoothness", self._smoothness)


class Bursts:
    """Measures how much more often than by chance successive observations have one subject."""

    def __init__(self) -> None:
        self._run = 0.0
        self._habit = 0.0

    @property
    def habit(self) -> float:
        """0 for a stream that has been shuffled of late, up to 1 for one that comes in bursts."""
        return min(max((self._habit - _SHUFFLED) / (_BURSTY - _SHUFFLED), 0), 1)

    def add(self, kinship: NDArray[np.float32]) -> float:
        """How surely an observation is part of a burst, from 0 to 1.

        `kinship` is its own to those before it, the latest first.
        """
        if not len(kinship):
            return 0
        near = float(kinship[:3].mean())
        far = float(kinship[_FAR].mean()) if len(kinship) > _FAR.start else 0
        self._run += (min(near, 3) - self._run) / _RUN_SPAN
        self._habit += (near - far - self._habit) / _HABIT_SPAN
        return max(self.habit, float(np.interp(self._run, _IN_A_RUN, [0, 1])))

    def state(self) -> State:
        return {"run": self._run, "habit": self._habit}

    def restore(self, state: State) -> None:
        self._run, self._habit = state["run"], state["habit"]


class Narrowness:
    """Measures how far a camera keeps to a few of the reference's subjects.

    A class that is rare in the reference and common on a camera has company there, as a burst has.
    """

    def __init__(self) -> None:
        self._kinship, self._count = 0.0, 0

    def add(self, kinship: NDArray[np.float32]) -> NDArray[np.float32]:
        """As `Bursts.add`. How far each of the others counts as of one burst with it."""
        if len(kinship):
            self._count = min(self._count + 1, _HABIT_SPAN)
            self._kinship += (float(kinship.mean()) - self._kinship) / (self._count + 1)
        narrow = float(np.interp(self._kinship, [_BROAD, _NARROW], [0, _OF_A_BURST]))
        return narrow * np.clip(kinship - 1, 0, 1)

    def state(self) -> State:
        return {"kinship": self._kinship, "count": self._count}

    def restore(self, state: State) -> None:
        self._kinship, self._count = state["kinship"], state["count"]
