"""Lessons, each answered as if neither it nor its near copies had been taught."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from everlearn._core.arrays import Floats
from everlearn._core.block import Indices, State

_DOUBT, _Z = 0.05, 1.96
_SUREST = 1e-4
# The prior on the intercept and the slope: that confidence means what it says.
_EXPECTED, _LEEWAY = np.array([0.0, 1.0]), np.array([1.0, 0.3])
_STEPS = 20


class Exam(NamedTuple):
    targets: Indices
    guesses: Indices
    confidence: Floats
    groups: Indices
    """Near copies are in one."""
    shares: Floats
    """How much each counts within its class."""
    n_different: int
    """The lessons that it rests on, with near copies counted once."""

    @classmethod
    def of(cls, targets: Indices, guesses: Indices, confidence: Floats, groups: Indices) -> Self:
        return cls(targets, guesses, confidence, groups, np.ones(len(groups)), len({*groups}))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls._make(np.array(part) if np.ndim(part) else part for part in state)

    @property
    def is_right(self) -> NDArray[np.bool_]:
        return np.asarray(self.targets == self.guesses)

    def refined(self, retake: "Retake") -> "Exam":
        """By a better part of the model, which could hold out only some of the lessons.

        Those stand for all of their class that were plainly right, or plainly wrong, as they were.
        That takes most of the luck out of which they are.
        """
        own, strata = 2 * self.targets + self.is_right, 2 * retake.targets + retake.was_right
        sizes = np.bincount(own, minlength=strata.max(initial=0) + 1)
        shares = sizes[strata].clip(min=1) / np.bincount(strata)[strata]
        groups, rest = retake.groups + self.groups.max(initial=0) + 1, ~np.isin(own, strata)
        columns = zip((*retake[:3], groups, shares), self[:5], strict=True)
        return Exam._make([*(np.append(new, old[rest]) for new, old in columns), self.n_different])

    def weights(self, taught: Indices) -> Floats:
        """How many of the images that were `taught`, by class id, each lesson stands for."""
        totals = np.bincount(self.targets, self.shares)
        return np.asarray(taught[self.targets] * self.shares / totals[self.targets])

    def threshold(self, taught: Indices, precision: float) -> float:
        """The least confidence at which the answers that pass are right at that rate."""
        order = np.argsort(-self.confidence, kind="stable")
        weights, is_right = self.weights(taught)[order], self.is_right[order]
        chances = _chances_of_being_right(self.confidence[order], is_right, weights)
        holds = (weights * chances).cumsum() >= precision * weights.cumsum()
        if not holds.any():
            return math.inf
        least = float(self.confidence[order][holds][-1])
        return min(least, precision) if holds.all() else least  # no lesson vouches for less


class Retake(NamedTuple):
    """Held-out lessons, answered by more than the class statistics."""

    targets: Indices
    guesses: Indices
    confidence: Floats
    groups: Indices
    was_right: NDArray[np.bool_]
    """By the class statistics alone."""

    @classmethod
    def of(cls, targets: Indices, groups: Indices, plain: Floats, better: Floats) -> Self:
        """From both's probabilities. Rows of NaN, which could not be held out, are passed over."""
        columns = targets, better.argmax(1), better.max(1), groups, plain.argmax(1) == targets
        return cls._make(column[np.isfinite(better[:, 0])] for column in columns)


def lessons_to_show(precision: float) -> int:
    """So many must all be right to show that rate with 95% confidence: 299 for 0.99."""
    return math.ceil(math.log(_DOUBT) / math.log(precision))


def interval(share: float, count: float) -> tuple[float, float]:
    """Wilson's, at 95%."""
    pull = _Z**2 / count
    middle, reach = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((middle - reach) / (1 + pull), 0.0), min((middle + reach) / (1 + pull), 1.0)


def worth(weights: Floats, groups: Indices) -> float:
    """Kish's effective count, in which near copies are right or wrong together."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    return float(sums.sum() ** 2 / (sums @ sums))


def _chances_of_being_right(
    confidence: Floats, is_right: NDArray[np.bool_], weights: Floats
) -> Floats:
    """By logistic regression on the log odds. A threshold on bare errors would follow chance."""
    sure = confidence.astype(np.float64).clip(_SUREST, 1 - _SUREST)
    signs = np.column_stack([np.ones_like(sure), np.log(sure / (1 - sure))])
    weights, line = weights * weights.sum() / (weights @ weights), _EXPECTED.copy()
    for _ in range(_STEPS):
        chances = 1 / (1 + np.exp(-signs @ line))
        slope = (line - _EXPECTED) / _LEEWAY**2 + (weights * (chances - is_right)) @ signs
        curve = (weights * chances * (1 - chances) * signs.T) @ signs + np.diag(_LEEWAY**-2)
        step = np.linalg.solve(curve, slope)
        line -= step / max(1, np.abs(step / _LEEWAY).max())
    return np.asarray(1 / (1 + np.exp(-signs @ line)))
