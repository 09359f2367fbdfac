"""Which lessons are near copies of each other, as several shots of one object are."""

import numpy as np

from everlearn._core.block import Features, Indices

_NEAR, _SURELY_NEAR = 0.4, 0.02  # of the squared distance to a far neighbour, and of the median
_VERY_NEAR, _SHOT_ONCE = 0.2, 0.8  # and the groups for each row, where nothing was shot again
_LARGEST_GROUP, _FEWEST_GROUPS, _SURELY_SHOTS = 32, 12, 8


def near_copies(rows: Features, targets: Indices, near: float = _NEAR) -> Indices:
    """A group for each row, from 0. The nearest pairs of a class are joined first.

    No group grows past half of its class, or a chain of neighbours would take in all of it. Nor
    past a twelfth of all rows: a few large clusters are a product's looks, which will come again.
    """
    groups, largest = np.arange(len(rows)), max(len(rows) // _FEWEST_GROUPS, _SURELY_SHOTS)
    for target in np.flatnonzero(np.bincount(targets) > 2):
        own = np.flatnonzero(targets == target)
        groups[own] = own[_joined(rows[own], largest, near)]
    return np.unique(groups, return_inverse=True)[1]


def repeated_shots(rows: Features, targets: Indices, copies: Indices) -> Indices:
    """Their near `copies` where things were often shot again, and else only the closest of those.

    Parts of one batch can be as near as two shots of one part, but the next parts are of that
    batch too. Holding them out together put the accuracy on solar cells 6 points too low.
    """
    closest = near_copies(rows, targets, _VERY_NEAR) if len({*copies}) < len(rows) else copies
    return copies if len({*closest}) < _SHOT_ONCE * len(rows) else closest


def _joined(rows: Features, largest: int, near: float) -> Indices:
    most = min(max(len(rows) // 2, 2), _LARGEST_GROUP)
    centred = rows - rows.mean(0)
    products = centred @ centred.T
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    np.fill_diagonal(distances, np.inf)
    nearest = np.argpartition(distances, most - 1, axis=1)[:, :most]
    gaps = np.take_along_axis(distances, nearest, 1)
    # A class may have several looks, each far from the others, so nearness is judged locally.
    median = np.median(distances[:: 1 + len(rows) // 100])
    limits = np.maximum(near * gaps.max(1), _SURELY_NEAR * median)
    firsts, places = np.nonzero(gaps < np.minimum(limits[:, None], limits[nearest]))
    order = gaps[firsts, places].argsort(kind="stable")
    groups = [[row] for row in range(len(rows))]
    for first, second in zip(
        firsts[order].tolist(), nearest[firsts, places][order].tolist(), strict=True
    ):
        one, other = groups[first], groups[second]
        fits = one is not other and len(one) + len(other) <= min(most, largest)
        # One near pair is not enough, or parts that only look alike would be chained together.
        if fits and distances[np.ix_(one, other)].mean() < limits[[*one, *other]].mean():
            one += other
            for row in other:
                groups[row] = one
    return np.array([group[0] for group in groups], np.int64)
