"""Which classes came together, judged from where in the stream each was first seen."""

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
    waves = begins.cumsum()
    images = np.bincount(waves, counts[order])[waves]
    begins &= (1 - places / max(n_seen, 1)) ** images * len(order) < _BY_CHANCE
    starts = np.empty_like(first_seen)
    starts[order] = np.maximum.accumulate(np.where(begins, places, 0))
    return starts
