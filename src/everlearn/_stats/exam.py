"""Lessons, each answered as if neither it nor its near copies had been taught."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from everlearn._core.arrays import Floats
from everlearn._core.block import Indices, State

_DOUBT, _Z = 0.05, 1.96
_SUREST = 1e-4
_EXPECTED, _LEEWAY = (
    np.array([0.0, 1.0]),
    np.array([1.0, 0.3]),
)  # that confidence means what it says
_STEPS = 20


class Exam(NamedTuple):
    targets: Indices
    guesses: Indices
    confidence: Floats
    groups: Indices
    """Near copies are in one."""

    @classmethod
    def of(cls, targets: Indices, groups: Indices, probabilities: Floats) -> Self:
        """Rows of NaN, which could not be held out, are passed over."""
        exam = cls(targets, probabilities.argmax(1), probabilities.max(1), groups)
        return exam.select(np.isfinite(exam.confidence))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls._make(map(np.array, state))

    def select(self, rows: np.ndarray) -> Self:
        return self._make(column[rows] for column in self)

    def over(self, other: "Exam") -> "Exam":
        """With the lessons of `other` for the classes that it lacks."""
        rest = other.select(~np.isin(other.targets, self.targets))
        rest = rest._replace(groups=rest.groups + self.groups.max(initial=0) + 1)
        return joined([self, rest])

    @property
    def n_different(self) -> int:
        return len(np.unique(self.groups))

    def weights(self, taught: Indices) -> Floats:
        """How many of the images that were `taught`, by class id, each lesson stands for."""
        return np.asarray(taught[self.targets] / np.bincount(self.targets)[self.targets])

    def threshold(self, taught: Indices, precision: float) -> float:
        """The least confidence at which the answers that pass are right at that rate."""
        order = np.argsort(-self.confidence, kind="stable")
        weights, is_right = self.weights(taught)[order], (self.targets == self.guesses)[order]
        chances = _chances_of_being_right(self.confidence[order], is_right, weights)
        holds = (weights * chances).cumsum() >= precision * weights.cumsum()
        if not holds.any():
            return math.inf
        least = float(self.confidence[order][holds][-1])
        return min(least, precision) if holds.all() else least  # no lesson vouches for less


def joined(exams: Iterable[Exam]) -> Exam:
    return Exam._make(map(np.concatenate, zip(*exams, strict=True)))


def lessons_to_show(precision: float) -> int:
    """So many must all be right to show that rate with 95% confidence: 299 for 0.99."""
    return math.ceil(math.log(_DOUBT) / math.log(precision) - 1e-6)


def precision_shown_by(lessons: int) -> float:
    return float(_DOUBT ** (1 / max(lessons, 1)))


def interval(share: float, count: float) -> tuple[float, float]:
    """Wilson's, at 95%."""
    pull = _Z**2 / count
    middle, reach = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((middle - reach) / (1 + pull), 0.0), min((middle + reach) / (1 + pull), 1.0)


def worth(weights: Floats, groups: Indices) -> float:
    """Kish's effective count, in which near copies are right or wrong together."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    return float(sums.sum() ** 2 / (sums @ sums))


def _chances_of_being_right(confidence: Floats, is_right: np.ndarray, weights: Floats) -> Floats:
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
