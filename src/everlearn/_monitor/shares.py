"""Known kinds of image that come more or less often than they did.

Observations are counted in cells of the reference. A burst moves the counts too, so the bet is
settled once for each block, for a bounded amount, and only a lasting move wins.
"""

from itertools import pairwise

import numpy as np
from sklearn.cluster import KMeans

from everlearn._core.block import Indices, State
from everlearn._core.seeds import derive_seed
from everlearn._monitor.evidence import Floats
from everlearn._monitor.reference import Reference

BLOCK = 32
_MOST_NATS = 1.5
_KEPT = 0.8  # of the recent counts, from one block to the next
_STRETCH = 48
_ENOUGH = 300  # observations that settle the usual shares, when they come from the stream


def find_cells(reference: Reference, seed: int) -> Indices:
    """Clusters that are large enough for their shares to be known."""
    count = int(np.clip(reference.count // 50, 1, 12))
    count = min(count, len(np.unique(reference.subjects, axis=0)))
    means = KMeans(count, n_init=1, max_iter=10, random_state=derive_seed(seed, "cells") % 2**32)
    clusters = means.fit_predict(reference.subjects.astype(np.float64))
    eras = np.searchsorted(reference.eras, np.arange(len(reference)), "right")
    return np.unique(eras * count + clusters, return_inverse=True)[1].astype(np.int64)


class Shares:
    def __init__(self, reference: Reference, cells: Indices, *, known: bool, wanders: bool) -> None:
        """Unless the reference's shares are `known` to be usual, the first arrivals give them.

        If the reference `wanders`, those of any stretch of it are usual too.
        """
        size = int(cells.max()) + 1
        found, weights = cells[reference.nearest[:, 0]], reference.clip_weights
        parts = [*pairwise([*reference.eras, len(cells)])]
        if wanders:
            parts += [(start, start + _STRETCH) for start in range(0, len(cells) - _STRETCH, 8)]
        self._usual = np.stack([np.bincount(found[a:b], weights[a:b], size) for a, b in parts])
        self._usual[0] *= known
        self._learning = not known
        self._block = np.zeros(size)
        self._previous = np.zeros(size)
        self._recent = np.zeros(size)

    def bet(self, cell: int, habit: float) -> float | None:
        """Count one observation. At the end of a block, the e-value of that block."""
        self._block[cell] += 1
        if self._block.sum() < BLOCK:
            return None
        block, self._block = self._block, np.zeros_like(self._block)
        weight = 1 / (1 + (BLOCK - 1) * habit)
        if self._learning:
            self._usual[0] += weight * block
            self._learning = bool(self._usual[0].sum() < _ENOUGH)
            return None
        nats = weight * float((self._log_ratios() @ block).min())
        # The block just before may hold the start of the same burst, so it is not yet bet on.
        self._recent, self._previous = _KEPT * self._recent + self._previous, block
        return float(np.exp(np.clip(nats, -_MOST_NATS, _MOST_NATS)))

    def forget_recent(self) -> None:
        self._block, self._previous, self._recent = np.zeros((3, len(self._block)))

    def _log_ratios(self) -> Floats:
        """For each era and cell, how much more often the cell has come of late."""
        usual = self._usual + 1
        totals = usual.sum(axis=1, keepdims=True)
        recent = (self._recent + BLOCK * usual / totals) / (self._recent.sum() + BLOCK)
        return np.asarray(np.log(recent * totals / (usual + np.sqrt(usual) / 2)))

    def state(self) -> State:
        names = "usual", "learning", "block", "previous", "recent"
        return {name: getattr(self, f"_{name}") for name in names}

    def restore(self, state: State) -> None:
        self._usual, self._learning = state["usual"].copy(), state["learning"]
        self._block, self._previous = state["block"].copy(), state["previous"]
        self._recent = state["recent"]
