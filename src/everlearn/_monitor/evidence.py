"""Adding up evidence over a stream, at a stated rate of false alarms.

An e-value is a bet against "nothing has changed" that pays at most 1 on average while that is
true. The Shiryaev-Roberts sum stakes one more unit on each observation and lets the winnings
ride, so with no change it takes at least A observations, on average, to reach A (Shin, Ramdas
and Rinaldo, 2023). The threshold is therefore the stated rate itself, and needs no simulation.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn._core.block import State

Floats = NDArray[np.float64]


class Evidence:
    """One Shiryaev-Roberts sum for each of several bets, which divide the stake between them."""

    def __init__(self, stakes: ArrayLike) -> None:
        self._stakes = np.asarray(stakes, np.float64)
        self._sums: Floats = np.zeros(len(self._stakes))
        self._streaks: Floats = np.ones(len(self._stakes))
        self._ages = np.zeros(len(self._stakes), np.int64)

    @property
    def total(self) -> float:
        """The number to compare with the mean number of images between false alarms."""
        return float(self._sums.sum())

    @property
    def age(self) -> int:
        """For how many observations the best bet has been winning."""
        return int(self._ages[self._sums.argmax()])

    def add(self, e_values: Floats | float, images: int = 1) -> None:
        """Settle the bets on one observation, which stands for so many `images`."""
        self._sums = (self._sums + images * self._stakes) * e_values
        self._streaks = np.maximum(self._streaks * e_values, 1)
        self._ages = (self._ages + 1) * (self._streaks > 1)

    def cap(self, most: float) -> None:
        """Keep the sums low enough to fall again soon after a change is over."""
        self._sums = np.minimum(self._sums, most)
        self._streaks = np.minimum(self._streaks, most)

    def clear(self) -> None:
        self._sums[:], self._streaks[:], self._ages[:] = 0, 1, 0

    def state(self) -> State:
        return {"sums": self._sums, "streaks": self._streaks, "ages": self._ages}

    def restore(self, state: State) -> None:
        self._sums, self._streaks = state["sums"].copy(), state["streaks"].copy()
        self._ages = state["ages"].copy()


def cautious_p(share_above: ArrayLike, count: float) -> Floats:
    """The p-value of a score that `share_above` of `count` independent normal scores reach.

    The same normal scores serve the whole stream, so their luck never averages out. One standard
    error is added to make up for it.
    """
    above = np.asarray(share_above) * count + 1
    return np.asarray(np.minimum((above + np.sqrt(above)) / (count + 1), 1))
