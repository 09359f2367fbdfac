"""A bounded sample of known patches, and what it fails to explain of an image."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from everlearn._core.arrays import Array, largest, namespace
from everlearn._core.block import Indices, Tokens, ranks

MOST_CELLS = 2048
_NEIGHBOURS, _WORST_CELLS = 6, 3
_CELLS_AT_ONCE = 512  # so that their similarities stay in the processor's cache
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Findings(NamedTuple):
    maps: Array
    """(N, cells): one less each cell's cosine to a blend of its nearest known patches."""
    scores: Array
    """The mean of each image's worst cells."""
    spots: Array
    """(N, width), of unit length: what is left of those cells, less their blends."""


@dataclass(frozen=True, eq=False)
class Bank:
    """Cells of tokens, each with the id of the image that it is from."""

    cells: Tokens
    owners: Indices

    @classmethod
    def of(cls, cells: Tokens, owners: Indices, classes: Indices) -> Self:
        """An equal share of each class. A cell's place in the queue depends on that cell alone."""
        start = np.zeros((len(cells), 8), np.int8)
        start[:, : cells.shape[1]] = cells[:, :8]
        order = ((start.view(np.uint64)[:, 0] ^ owners.astype(np.uint64)) * _MIXER).argsort()
        kept = order[ranks(classes[order]).argsort(kind="stable")[:MOST_CELLS]]
        return cls(cells[kept], owners[kept])

    def only(self, ids: Indices) -> "Bank":
        own = np.isin(self.owners, ids)
        return self if own.all() else Bank(self.cells[own], self.owners[own])

    def examine(self, tokens: Array, barred: NDArray[np.bool_] | None = None) -> Findings:
        """`barred`, (N, known patches), are those that an image may not be explained by."""
        if not isinstance(tokens, np.ndarray):
            return self._examine(tokens, None)
        size = max(_CELLS_AT_ONCE // tokens.shape[1], 1)
        parts = (slice(start, start + size) for start in range(0, len(tokens) or 1, size))
        found = (self._examine(tokens[p], None if barred is None else barred[p]) for p in parts)
        return Findings(*map(np.concatenate, zip(*found, strict=True)))

    @cached_property
    def _units(self) -> Array:
        return self._units_in(np)

    def _units_in(self, xp: Any) -> Array:
        """After them come blanks, so that there are always neighbours enough."""
        blanks = xp.zeros((_NEIGHBOURS + 1, self.cells.shape[1]), dtype=xp.float32)
        return xp.concatenate([unit(xp.asarray(self.cells.astype(np.float32))), blanks])

    def _examine(self, tokens: Array, barred: NDArray[np.bool_] | None) -> Findings:
        xp, (count, width) = namespace(tokens), tokens.shape[1:]
        # An export scales them itself, so that its file can hold them as bytes.
        known = self._units if xp is np else self._units_in(xp)
        cells = unit(xp.asarray(tokens, dtype=xp.float32))
        similarities = cells.reshape(-1, width) @ known.T
        if barred is not None:
            images, patches = np.nonzero(barred)
            similarities.reshape(len(barred), count, -1)[images, :, patches] = -1
        weights, places = _leaders(similarities, _NEIGHBOURS)
        blends = unit((weights[:, None] @ known[places]).reshape(-1, count, width))
        maps = 1 - (cells * blends).sum(2)
        worst, places = largest(maps, min(_WORST_CELLS, count))
        lead = (maps - worst[:, -1:]).clip(min=0) + 1e-6
        return Findings(maps, worst.mean(1), unit((lead[:, None] @ (cells - blends))[:, 0]))


def unit(rows: Array) -> Array:
    return rows * ((rows * rows).sum(-1)[..., None] + 1e-20) ** -0.5


def _leaders(rows: Array, count: int) -> tuple[Array, Array]:
    """Each weighs its lead over the next one, so that a near tie cannot make a result jump."""
    values, places = largest(rows, count + 1)
    return values[:, :-1] - values[:, -1:] + 1e-6, places[:, :-1]
