"""Blur, compression or another camera moves every image a little, and all in one direction.

Each image has two residuals: from the reference images that are most like it, which shows what the
reference has nowhere, and from the reference's mean, which shows a style that it has here and
there. The bet is that a residual points the same way as it did for the latest observations.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from everlearn._core.block import State
from everlearn._monitor.evidence import Floats, cautious_p
from everlearn._monitor.reference import Arrival, Reference
from everlearn._monitor.space import cosines

# Each running mean is of one of the two residuals, over some span.
_RESIDUALS = np.array([0, 0, 0, 1])
_SPANS = np.array([12, 48, 200, 16])[:, None]
# Each bet names a running mean, and the shift that it expects, in standard deviations.
_BET_MEANS = np.array([0, 1, 1, 2, 3])
_BET_SHIFTS = np.array([1.3, 1.3, 0.5, 0.5, 1.1])
BETS = len(_BET_MEANS)


class Look:
    """Running means of the residuals, and where the reference lies along each of them."""

    def __init__(self, reference: Reference, window: int) -> None:
        self._reference = reference
        self._fading = (1 - 1 / _SPANS) ** np.arange(window) / _SPANS
        self._directions = np.zeros((len(_SPANS), reference.points.shape[1]), np.float32)
        self._projections = np.zeros((len(_SPANS), len(reference)), np.float32)

    def bets(self, arrival: Arrival, kinship: NDArray[np.float32]) -> Floats:
        """The e-values for one observation, which then joins the running means."""
        if arrival.is_in_reference:  # it has no residual to speak of
            return np.asarray(np.exp(-np.square(_BET_SHIFTS) / 2))
        along = cosines(arrival.residuals, self._directions)[_RESIDUALS, range(len(_SPANS))]
        along = (along - self._allowance(kinship)).astype(np.float32)
        above = self._reference.share_where(self._projections >= along[:, None])
        p = cautious_p(above, self._reference.count)
        scores = -ndtri(np.minimum(p, 0.98))[_BET_MEANS]
        steps = (1 / _SPANS).astype(np.float32)
        self._directions += steps * (arrival.residuals[_RESIDUALS] - self._directions)
        self._projections += steps * (arrival.residual_cosines[_RESIDUALS] - self._projections)
        return np.asarray(np.exp(_BET_SHIFTS * (scores - _BET_SHIFTS / 2)))

    def _allowance(self, kinship: NDArray[np.float32]) -> Floats:
        reference, fading = self._reference, self._fading[:, : len(kinship)]
        alike = np.maximum(fading @ kinship, 0)
        # Images of one known class share a direction too. The curve lies above what bursts showed.
        shared = alike * (0.25 + 0.4 * alike)
        sampling = 2 / reference.count * fading.sum(axis=1)  # the reference's own error
        return np.asarray(reference.residual_spreads[_RESIDUALS] * shared + sampling)

    def state(self) -> State:
        return {"directions": self._directions, "projections": self._projections}

    def restore(self, state: State) -> None:
        self._directions = state["directions"].copy()
        self._projections = state["projections"].copy()
