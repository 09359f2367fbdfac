"""What normal images look like, and how each of them compares with the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Features, Indices, State

MIN_ROWS = 50
MAX_ROWS = 2048
CLIP = 32
"""This many frames of a clip are one observation."""

# Points are whole numbers of this length, so that every partial sum of a product of two is exact
# in float32. No result then depends on how a stream was cut into calls.
_LENGTH = 4000
_NEIGHBOURS = 3
_COPY = 0.2  # of the usual distance to the nearest image
_TWIN = 0.9995  # the cosine of a point to itself, less the rounding

Points = NDArray[np.float32]


def on_sphere(rows: NDArray[Any]) -> Points:
    rows = rows.astype(np.float64)
    lengths = np.sqrt(np.square(rows).sum(axis=-1, keepdims=True))
    return np.asarray(np.rint(rows * (_LENGTH / np.maximum(lengths, 1e-30))), np.float32)


def cosines(points: Points, others: Points) -> NDArray[np.float32]:
    return (points @ others.T) / np.float32(_LENGTH**2)


def gaps(points: Points, others: Points) -> NDArray[np.float32]:
    """Distances between the features behind pairs of points. Unlike angles, they have no bound."""
    first, second = (each / np.maximum(each[..., -1:], 1) for each in (points, others))
    return np.asarray(np.sqrt(np.square(first - second).sum(axis=-1)))


@dataclass(frozen=True)
class Space:
    """Turns features into points on a sphere about the reference's mean."""

    centre: Features
    height: float
    """One more coordinate, without which the distance from the centre would be lost."""

    @classmethod
    def around(cls, features: Features) -> Self:
        centre = features.mean(axis=0, dtype=np.float64)
        radius = float(np.median(np.linalg.norm(features - centre, axis=1)))
        least = 1e-3 * float(np.linalg.norm(centre)) or 1.0
        return cls(centre.astype(np.float32), radius / 2 or least)

    def __call__(self, features: Features) -> Points:
        heights = np.full((len(features), 1), self.height)
        return on_sphere(np.hstack([features.astype(np.float64) - self.centre, heights]))

    def state(self) -> State:
        return {"centre": self.centre, "height": self.height}


@dataclass(frozen=True)
class Arrival:
    """One point, as the reference sees it."""

    point: Points
    cosines: NDArray[np.float32]
    """To every reference point, in rising order."""
    nearest: Indices
    residual: Points
    """The direction in which it differs from the reference points that are most like it."""
    residual_cosines: NDArray[np.float32]
    """To the residual of every reference point."""
    copy_cosine: float
    """Above it, another point is a copy of this one."""

    @property
    def is_in_reference(self) -> bool:
        return bool(self.cosines[-1] > self.copy_cosine)


class Reference:
    """Points in the order in which they came, so that frames of one clip can be recognised.

    Args:
        eras: Where each part begins, if several states of the stream are all normal. An arrival
            is then only as odd as it is in the era that suits it best.
    """

    def __init__(self, points: Points, eras: Sequence[int] = (0,)) -> None:
        self.points, self.eras = points, list(eras)
        similar = cosines(points, points)
        self.pair_mean, self.pair_spread = _pair_moments(similar)
        clips, self._copy_cosine = _find_clips(similar)
        self._usual_height = max(float(np.median(points[:, -1])), 1)
        self.clip_weights = np.maximum(1 / np.bincount(clips)[clips], 1 / CLIP)
        twins = similar > _TWIN
        weights = np.minimum(self.clip_weights, 1 / twins.sum(axis=1).clip(1))
        self.count = float(weights.sum())
        """How many independent observations the points are worth."""

        # Each point is judged as a fresh one would be: without its twins, and without its clip.
        similar[twins | (clips[:, None] == clips) & _within(len(points), 2 * CLIP)] = -1
        np.fill_diagonal(similar, -2)
        self.nearest = _nearest(similar)
        parts = (np.split(each, self.eras[1:]) for each in (similar.max(axis=1), weights))
        self._closeness = [_distribution(*era) for era in zip(*parts, strict=True)]
        self._era_sizes = np.diff([*self.eras, len(points)])
        self.widest_gap = float(gaps(points, points[self.nearest[:, 0]]).max())
        offsets = self._offsets(points, self.nearest)
        self._usual_offset = offsets.mean(axis=0, dtype=np.float64)
        self.residuals = on_sphere(offsets - self._usual_offset)
        some = self.residuals[:: 1 + len(points) // 256]
        self.residual_spread = _pair_moments(cosines(some, some))[1]

    def __len__(self) -> int:
        return len(self.points)

    def meet(self, points: Points) -> list[Arrival]:
        similar = cosines(points, self.points)
        nearest = _nearest(similar)
        residuals = on_sphere(self._offsets(points, nearest) - self._usual_offset)
        # Far from the centre, the same difference makes a smaller angle.
        shrinking = np.minimum(points[:, -1] / self._usual_height, 1) ** 2
        copies = np.minimum(1 - (1 - self._copy_cosine) * shrinking, _TWIN)
        parts = points, np.sort(similar), nearest, residuals, cosines(residuals, self.residuals)
        return [Arrival(*each) for each in zip(*parts, copies.tolist(), strict=True)]

    def share_stranger(self, closeness: Any) -> Any:
        """The share of the reference that lies at least as far from its nearest neighbour."""
        found = (
            below[values.searchsorted(closeness, "right")] for values, below in self._closeness
        )
        return reduce(np.maximum, found)

    def share_where(self, chosen: NDArray[np.bool_]) -> NDArray[np.float64]:
        """For each row of `chosen`, the share of the reference that it marks."""
        counts = np.add.reduceat(chosen, self.eras, axis=1, dtype=np.int32)
        return np.asarray((counts / self._era_sizes).max(axis=1))

    def _offsets(self, points: Points, nearest: Indices) -> Points:
        offsets: Points = _NEIGHBOURS * points - self.points[nearest].sum(axis=1)
        return offsets


def _distribution(values: NDArray[Any], weights: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    order = values.argsort(kind="stable")
    return values[order], np.concatenate([[0], weights[order].cumsum() / weights.sum()])


def _nearest(similar: NDArray[np.float32]) -> Indices:
    """The columns of each row's largest values, largest first."""
    left, rows, found = similar.copy(), np.arange(len(similar)), []
    for _ in range(_NEIGHBOURS):
        found.append(left.argmax(axis=1))
        left[rows, found[-1]] = -3
    return np.stack(found, axis=1)


def _pair_moments(similar: NDArray[np.float32]) -> tuple[float, float]:
    pairs = similar[~np.eye(len(similar), dtype=bool)]
    return float(pairs.mean(dtype=np.float64)), max(float(pairs.std(dtype=np.float64)), 1e-3)


def _within(count: int, lag: int) -> NDArray[np.bool_]:
    lag = min(lag, count // 4)
    return np.asarray(np.tri(count, k=lag, dtype=bool) & ~np.tri(count, k=-lag - 1, dtype=bool))


def _find_clips(similar: NDArray[np.float32]) -> tuple[Indices, float]:
    """A clip number for each point, and the cosine above which two points are copies."""
    apart = np.where(_within(len(similar), CLIP), -1, similar).max(axis=1)
    copy = min(1 - _COPY * float(1 - np.median(apart)), _TWIN)
    to_last = np.diagonal(similar, -1)
    nearer = (similar[1:] > to_last[:, None]).sum(axis=1)
    follows = (to_last > copy) | (nearer <= 2)  # itself, and the next frame
    return np.concatenate([[0], np.cumsum(~follows)]), copy
