"""Blur, compression or another camera moves every image a little, and all in one direction.

What an image shows is taken away by subtracting the reference images that are most like it. The
bet is that what remains points the same way as it did for the latest observations.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from everlearn._core.block import State
from everlearn._monitor.evidence import Floats, cautious_p
from everlearn._monitor.reference import Arrival, Reference, cosines

_SPANS = np.array([12, 48, 200])[:, None]
# Each bet names a span, and the shift that it expects, in standard deviations.
_BET_SPANS = np.array([0, 1, 1, 2])
_BET_SHIFTS = np.array([1.3, 1.3, 0.5, 0.5])
BETS = len(_BET_SPANS)


class Look:
    """Running means of the residuals, and where the reference lies along each of them."""

    def __init__(self, reference: Reference, window: int) -> None:
        self._reference = reference
        self._fading = (1 - 1 / _SPANS) ** np.arange(window) / _SPANS
        self._directions = np.zeros((len(_SPANS), reference.points.shape[1]), np.float32)
        self._projections = np.zeros((len(_SPANS), len(reference)), np.float32)

    def bets(self, arrival: Arrival, to_recent: NDArray[np.float32]) -> Floats:
        """The e-values for one observation, which then joins the running means."""
        if arrival.is_in_reference:  # it has no residual to speak of
            return np.asarray(np.exp(-np.square(_BET_SHIFTS) / 2))
        along = cosines(arrival.residual, self._directions) - self._allowance(to_recent)
        above = self._reference.share_where(self._projections >= along[:, None].astype(np.float32))
        p = cautious_p(above, self._reference.count)
        scores = -ndtri(np.minimum(p, 0.98))[_BET_SPANS]
        steps = (1 / _SPANS).astype(np.float32)
        self._directions += steps * (arrival.residual - self._directions)
        self._projections += steps * (arrival.residual_cosines - self._projections)
        return np.asarray(np.exp(_BET_SHIFTS * (scores - _BET_SHIFTS / 2)))

    def _allowance(self, to_recent: NDArray[np.float32]) -> Floats:
        """What images of one known class share, since the reference is only a sample of it."""
        reference, fading = self._reference, self._fading[:, : len(to_recent)]
        alike = np.maximum(fading @ (to_recent - reference.pair_mean), 0) / reference.pair_spread
        # The curve lies above what bursts of one class showed, on photographs and on digits.
        shared = reference.residual_spread * alike * (0.15 + 0.35 * alike)
        return np.asarray(shared + 2 / reference.count * fading.sum(axis=1))

    def state(self) -> State:
        return {"directions": self._directions, "projections": self._projections}

    def restore(self, state: State) -> None:
        self._directions = state["directions"].copy()
        self._projections = state["projections"].copy()
