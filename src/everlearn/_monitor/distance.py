"""Images that are like nothing in the reference: a covered lens, noise, another scene."""

import math

from everlearn._monitor.evidence import cautious_p
from everlearn._monitor.reference import Arrival, Reference
from everlearn._monitor.space import gaps

_RARE = 0.01
_MOST = 100  # so that one odd image never raises an alarm by itself
_TAIL = 4


def distance_bet(reference: Reference, arrival: Arrival) -> float:
    """An e-value from the distance to the nearest reference point."""
    stranger = reference.share_stranger(arrival.cosines[-1])
    p = float(cautious_p(stranger, reference.count))
    rare = min(max(_RARE, 2 / reference.count), 1)
    e_value = 0.2 / math.sqrt(p) + 0.6 * math.exp(-p / rare) / rare
    if stranger == 0:
        # A rank says little when the reference is a few scenes. How far beyond them says more.
        gap = float(gaps(arrival.point, reference.points[arrival.nearest[0]]))
        e_value *= max(gap / max(reference.widest_gap, 1e-2), 1) ** _TAIL
    return min(e_value, _MOST)
