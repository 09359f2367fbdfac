"""Which images to label next."""

import numpy as np

from everlearn._core.arrays import Floats, largest
from everlearn._core.block import Features, Indices

_REACH = 0.25  # of the median squared distance: so far does a label tell about other images
_LEAST_DOUBT = 1e-3


def most_useful(rows: Features, probabilities: Floats, taught: Features) -> Indices:
    """An order in which each covers the most doubt that `taught` rows and earlier ones do not.

    So a look that many images share comes early, but only once, and a lone oddity comes late.
    """
    best = largest(np.pad(probabilities, ((0, 0), (0, 1))), 2)[0]
    doubt, centre = 1 - best[:, 0] + best[:, 1] + _LEAST_DOUBT, rows.mean(0)
    among, to_taught = (_distances(each - centre, rows - centre) for each in (rows, taught))
    reach = _REACH * np.median(among) + 1e-6 * among.max() + 1e-12
    cover = doubt * np.exp(-among / reach)
    covered, order = doubt * np.exp(-to_taught.min(0, initial=np.inf) / reach), list[int]()
    for _ in rows:
        gains = (cover - covered).clip(min=0).sum(1)
        gains[order] = -1
        order.append(int(gains.argmax()))
        covered = np.maximum(covered, cover[order[-1]])
    return np.array(order, np.int64)


def _distances(one: Features, other: Features) -> Floats:
    squares = np.vecdot(one, one)[:, None] + np.vecdot(other, other) - 2 * one @ other.T
    return np.asarray(squares.clip(min=0))
