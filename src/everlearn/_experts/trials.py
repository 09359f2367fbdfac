"""What the experts answered for lessons before they had seen them. Later they have seen all."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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

    def select(self, rows: NDArray[Any] | slice) -> "Trials":
        return Trials._make(column[rows] for column in self)

    def after(self, earlier: "Trials") -> "Trials":
        earlier = earlier.select(~np.isin(earlier.positions, self.positions))
        both = Trials._make(map(np.concatenate, zip(earlier, self, strict=True)))
        return both.select(slice(-_MOST, None))

    def revised(self, plain: Floats, standing: Indices) -> Floats:
        """The probabilities of the guesses and of later classes, which keep their `plain` ones.

        That is how an image is answered among classes that the experts have not met.
        """
        chances = plain * (np.arange(plain.shape[1]) >= self.n_classes[:, None])
        guesses = standing[self.guesses].clip(max=plain.shape[1] - 1)
        chances[np.arange(len(plain)), guesses] = self.confidence * (1 - chances.sum(1))
        return np.asarray(chances)
