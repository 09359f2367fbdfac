"""Telling classes by their spots, where most lessons are good parts and the rest have defects.

A few defects are too few to train an expert on, and hardly move a row. But each stands out against
the patches of the usual class, and those of one kind stand out in the same direction.
"""

from typing import NamedTuple, Self

import numpy as np

from everlearn._core.arrays import Array, Floats, namespace, softmax
from everlearn._core.block import Indices, State
from everlearn._local.bank import Bank, unit
from everlearn._local.gauge import log_scale, standardised
from everlearn._local.survey import SPOT, SPOT_SCORE

# Of the row's logit, the spot's score, its cosine to the class's spots, and having a spot at all.
_EXPECTED, _LEEWAY = np.array([0.3, 1.5, 3, -3]), np.array([0.25, 0.5, 2, 2])
_FAINTEST, _STRONGEST = -2, 6  # standard deviations
_LEAST_LOGIT = -15
_HEAVIEST = 4  # a rare class's lesson counts for so many at most
_LEAST_GAIN, _LEAST_SHARE = 1.0, 0.1  # in summed log loss
_STEPS = 12


class SpotHead(NamedTuple):
    usual_ids: Indices
    """Of the images whose patches spots are held against."""
    usual: float
    spread: float
    means: Floats
    """(classes, width): the direction of each class's spots; none for the usual class."""
    weights: Floats

    @classmethod
    def fit(
        cls, ids: Indices, readings: Floats, classes: Indices, logits: Floats, usual: int
    ) -> tuple[Self, Floats] | None:
        """From left-out `readings` and `logits`, which it gives back revised.

        None unless it does better than they do.
        """
        is_usual, usable = classes == usual, np.isfinite(readings[:, SPOT_SCORE])
        if is_usual.all() or not (usable & is_usual).any():
            return None
        readings, classes = readings[usable].astype(np.float32), classes[usable]
        scale = log_scale(readings[classes == usual, SPOT_SCORE])
        is_own = (classes[:, None] == np.arange(logits.shape[1])) & (classes != usual)[:, None]
        sums, spots = is_own.T @ readings[:, SPOT], readings[:, SPOT]
        cosines = spots @ unit(sums).T
        cosines[is_own] = (spots * unit(sums[classes] - spots)).sum(1)[classes != usual]
        scores = standardised(readings[:, SPOT_SCORE], *scale)
        signs = _signs(logits[usable], scores, cosines, is_own.any(0))
        judged = np.isfinite(signs).all((1, 2))
        weights = _fitted(signs[judged], classes[judged]) if is_own[judged].any() else None
        if weights is None:
            return None
        revised = np.full_like(logits, np.nan)
        revised[usable] = np.where(logits[usable] == -np.inf, -np.inf, signs @ weights)
        return cls(ids[is_usual], *scale, unit(sums), weights), revised

    def revised(self, usual: Bank, logits: Array, tokens: Array) -> Array:
        """Logits, from those of the rows. `usual` is the bank of `usual_ids`."""
        xp, (_, scores, spots) = namespace(logits), usual.examine(tokens)
        means = np.pad(self.means, ((0, logits.shape[1]), (0, 0)))[: logits.shape[1]]
        scores, cosines = standardised(scores, self.usual, self.spread), spots @ xp.asarray(means).T
        revised = _signs(logits, scores, cosines, means.any(1)) @ xp.asarray(self.weights)
        return xp.where(logits > -np.inf, revised, logits)

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls._make(np.array(part) if np.ndim(part) else part for part in state)


def _signs(logits: Array, scores: Array, cosines: Array, has_spots: Array) -> Array:
    """(N, classes, weights)."""
    xp = namespace(logits)
    own = xp.asarray(has_spots.astype(np.float32)) + xp.zeros_like(cosines)
    leads = (logits - xp.amax(logits, axis=1, keepdims=True)).clip(min=_LEAST_LOGIT)
    return xp.stack([leads, own * scores.clip(_FAINTEST, _STRONGEST)[:, None], cosines, own], 2)


def _fitted(signs: Floats, classes: Indices) -> Floats | None:
    """Logistic regression by Newton's method, in which a rare class is not drowned."""
    counts, rows = np.bincount(classes), np.arange(len(classes))
    heft = min(_HEAVIEST * counts[counts > 0].min(), counts.max()) / counts[classes]
    heft = heft.clip(max=_HEAVIEST)

    def loss(weights: Floats) -> float:
        return float(-heft @ np.log(softmax(signs @ weights)[rows, classes] + 1e-3))

    weights = _EXPECTED.copy()
    for _ in range(_STEPS):
        chances = softmax(signs @ weights)
        centred = signs - np.einsum("nc,ncw->nw", chances, signs)[:, None]
        slope = (weights - _EXPECTED) / _LEEWAY**2 - heft @ centred[rows, classes]
        curve = np.einsum("nc,ncv,ncw->vw", heft[:, None] * chances, centred, centred)
        step = np.linalg.solve(curve + np.diag(_LEEWAY**-2), slope)
        weights -= step / max(1, np.abs(step / _LEEWAY).max())
    weights[0] = max(weights[0], 0)
    alone = loss(np.array([1.0, 0, 0, 0]))
    earns = weights[1] > 0 and alone - loss(weights) > max(_LEAST_GAIN, _LEAST_SHARE * alone)
    return weights.astype(np.float32) if earns else None
