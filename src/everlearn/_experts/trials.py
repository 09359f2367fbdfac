"""What the experts answered for lessons before they had seen them. Later they have seen all."""

from typing import NamedTuple, Self

import numpy as np

from everlearn._core.arrays import Floats
from everlearn._core.block import Indices

_MOST = 1500
_NONE = np.zeros(0, np.int64)


class Trials(NamedTuple):
    positions: Indices = _NONE
    """Of the lessons, in the stream."""
    groups: Indices = _NONE
    """Near copies share the position of one of them."""
    guesses: Indices = _NONE
    confidence: Floats = np.zeros(0, np.float32)
    n_classes: Indices = _NONE
    """The class ids that there were to choose among."""

    def select(self, rows: np.ndarray | slice) -> Self:
        return self._make(column[rows] for column in self)

    def after(self, earlier: "Trials") -> "Trials":
        earlier = earlier.select(~np.isin(earlier.positions, self.positions))
        both = Trials._make(map(np.concatenate, zip(earlier, self, strict=True)))
        return both.select(slice(-_MOST, None))

    def answers(self, plain: Floats) -> tuple[Indices, Floats]:
        """Guesses and confidence, once later classes have their share of the `plain` probabilities.

        That is how an image is answered among classes that the experts have not met.
        """
        later = plain * (np.arange(plain.shape[1]) >= self.n_classes[:, None])
        own = self.confidence * (1 - later.sum(1))
        guesses = np.where(own >= later.max(1), self.guesses, later.argmax(1))
        return guesses, np.maximum(own, later.max(1))
