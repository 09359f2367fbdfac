"""Which classes came together, judged from where in the stream each was first seen."""

import math
from itertools import pairwise

import numpy as np

from everlearn._core.block import Indices

_BY_CHANCE = 0.01


def wave_starts(first_seen: Indices, counts: Indices, n_seen: int) -> Indices:
    """For each class, where the first of the classes that came with it was seen.

    Even in shuffled data the classes turn up one after another. A new wave begins only after a
    pause that would be unlikely had the classes that follow it been in the stream all along.
    A rare class turns up late by chance, so it must also be unlikely that all the wave's images,
    of which each class has `counts`, would come so late.
    """
    order = np.argsort(first_seen)
    places, known = first_seen[order], np.arange(len(order))
    pauses = np.maximum(np.diff(places, prepend=places[:1]) - 1, 0)
    soon = places.searchsorted(places + pauses, "right") - known
    begins = (known / (known + soon)) ** pauses < _BY_CHANCE
    for first, end in pairwise([*np.flatnonzero(begins).tolist(), len(order)]):
        late = counts[order[first:end]].sum() * math.log(max(1 - places[first] / n_seen, 1e-9))
        # Any so many classes might have been the late ones. The pause has spoken for these.
        choices = max(math.comb(len(order), end - first) // 10, len(order))
        begins[first] = late + math.log(choices) < math.log(_BY_CHANCE)
    starts = np.empty_like(first_seen)
    starts[order] = np.maximum.accumulate(np.where(begins, places, 0))
    return starts
