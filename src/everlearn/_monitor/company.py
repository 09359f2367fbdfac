"""A new kind of image is often not far from the reference, but it keeps company with its like.

Take an arrival's nearest neighbours among the reference and the latest w observations. While
nothing changes, each is a recent one with odds of w to the size of the reference. The bet is
that many more of them are.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import rank_filter

from everlearn._monitor.evidence import Floats
from everlearn._monitor.reference import Arrival, Reference

WINDOWS = np.array([12, 36, 108, 300])
_DEPTHS = np.array([2, 4, 8, 16])
_EXCESS = np.array([0.3, 0.55, 0.8])[:, None, None]
# Each bet names a window, and the share of the stream that it expects the new kind to have.
_BET_WINDOWS = np.array([0, 1, 1, 2, 2, 3])
_BET_SHARES = np.array([0.3, 0.3, 0.1, 0.1, 0.04, 0.04])
BETS = len(_BET_WINDOWS)
_SMALL_REFERENCE = 30  # a reference has gaps, and the smaller it is, the more arrivals fall in them
_BURST_REACH = 0.3
_BURST_DENSITY = 3


def bets(
    reference: Reference, arrival: Arrival, to_recent: NDArray[np.float32], crowding: Floats
) -> Floats:
    """The e-values for one observation.

    Args:
        to_recent: Its cosines to the latest observations, the latest first.
        crowding: For each window, how much denser than the reference the stream is allowed to
            be about the arrival.
    """
    if not len(to_recent):
        return np.ones(BETS)
    nearer = len(reference) - arrival.cosines.searchsorted(to_recent)
    ends = np.minimum(WINDOWS, len(to_recent))
    expected = np.maximum(
        _burst_density(nearer, len(reference)).cumsum()[ends - 1], crowding * ends
    )
    expected *= 1 + _SMALL_REFERENCE / reference.count
    chance = np.minimum(expected / (expected + reference.count), 0.999)[:, None]

    lags = np.flatnonzero(nearer < _DEPTHS[-1])
    lags = lags[np.argsort(-to_recent[lags], kind="stable")]
    inside = lags < WINDOWS[:, None]
    places = np.where(inside, nearer[lags] + inside.cumsum(axis=1), np.inf)
    recent = (places[:, None] <= _DEPTHS[:, None]).sum(axis=2)
    ratios = (1 + _EXCESS * (1 / chance - 1)) ** recent * (1 - _EXCESS) ** (_DEPTHS - recent)
    if_new = ratios.sum(axis=(0, 2)) / (_EXCESS.size * _DEPTHS.size)
    return np.asarray(1 + _BET_SHARES * (if_new[_BET_WINDOWS] - 1))


def _burst_density(nearer: NDArray[np.intp], size: int) -> Floats:
    """How much likelier than a reference point each recent one was to be the arrival's neighbour.

    In a burst of a known class nearly all of any nine successive images resemble the arrival, and
    the closer they come, the smaller the class. A new kind among other traffic leaves gaps.
    """
    share = (rank_filter(nearer, rank=6, size=9) + 1) / size
    return np.where(share < _BURST_REACH, _BURST_DENSITY / share, 1)
