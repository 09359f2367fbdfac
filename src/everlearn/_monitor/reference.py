"""What normal images look like, and how each of them compares with the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn._core.arrays import largest
from everlearn._core.block import Indices
from everlearn._core.seeds import generator
from everlearn._monitor.space import Points, cosines, gaps, on_sphere
from everlearn._monitor.subjects import diffused

MIN_ROWS = 50
MAX_ROWS = 2048
CLIP = 32
"""This many frames of a clip are one observation."""

_NEIGHBOURS = 3
_FEWEST = 12
_SMALLEST_ERA = 16
_MOST_LINKS = 8
_CLEAR_SUBJECTS = 0.42  # the spread of cosines among six distinct subjects
_COPY = 0.2  # of the usual distance to the nearest image
_TWIN = 0.9995  # the cosine of a point to itself, less the rounding


@dataclass(frozen=True)
class Arrival:
    """One point, as the reference sees it."""

    point: Points
    cosines: NDArray[np.float32]
    """To every reference point, in rising order."""
    to_distinct: NDArray[np.float32]
    """Its cosines to the reference's `distinct` points, in their order."""
    nearest: Indices
    subject: Points
    residuals: Points
    """The directions in which it differs from its nearest reference points, and from the mean."""
    copy_cosine: float
    """Above it, another point is a copy of this one."""

    @property
    def shot_cosine(self) -> float:
        """Above it, another point is surely a shot of the same thing."""
        return 2 * self.copy_cosine - 1

    @property
    def is_in_reference(self) -> bool:
        return bool(self.cosines[-1] > self.copy_cosine)


class Reference:
    """Points in the order in which they came, so that frames of one clip can be recognised.

    Args:
        eras: Where each part begins, if several states of the stream are all normal. An arrival
            is then only as odd as it is in the era that suits it best.
        things: A number for each point, the same for several shots of one thing.
        is_in_order: Whether that order is one of time, and not of classes or of chance.
    """

    def __init__(
        self,
        points: Points,
        eras: Sequence[int] = (0,),
        things: Indices | None = None,
        *,
        is_in_order: bool = True,
    ) -> None:
        self.points, self.eras, self.is_in_order = points, list(eras), is_in_order
        similar = cosines(points, points)
        self.pair_mean = _pair_moments(points)[0]
        self.things = np.arange(len(points)) if things is None else things
        shots = self.things[:, None] == self.things
        clips, self._copy_cosine = _find_clips(similar, shots)
        self._usual_height = max(float(np.median(points[:, -1])), 1)
        self.clip_weights = np.maximum(1 / np.bincount(clips)[clips], 1 / CLIP)
        twins = shots | (similar > _TWIN)
        weights = np.minimum(self.clip_weights, 1 / twins.sum(axis=1).clip(1))
        self.count = float(weights.sum())
        """How many independent observations the points are worth."""
        self.distinct = _distinct(clips, twins)

        # Each point is judged as a fresh one would be: without its twins, and without its clip.
        similar[twins | (clips[:, None] == clips) & _within(len(points), 2 * CLIP)] = -1
        np.fill_diagonal(similar, -2)
        neighbours = largest(similar, min(_NEIGHBOURS + len(points) // 50, _MOST_LINKS))[1]
        self.nearest = neighbours[:, :_NEIGHBOURS]
        self._diffused = diffused(neighbours)
        self._diffused -= self._diffused[self.nearest].mean(axis=(0, 1))
        self.subjects = self._subjects(self.nearest)
        parts = (np.split(each, self.eras[1:]) for each in (similar.max(axis=1), weights))
        self._closeness = [_distribution(*era) for era in zip(*parts, strict=True)]
        self.widest_gap = float(gaps(points, points[self.nearest[:, 0]]).max())
        self._usual_offsets = self._offsets(points, self.nearest).mean(
            axis=1, keepdims=True, dtype=np.float64
        )
        residuals = self._residuals_of(points, self.nearest)
        self.residual_spreads = np.array([_pair_moments(each)[1] for each in residuals])
        self._subject_mean, spread = _pair_moments(self.subjects)
        # With weak features the walks all run together, and a class shows only faintly in them.
        self._kinship_scale = np.float32(np.clip((spread / _CLEAR_SUBJECTS) ** 3, 1, 3) / spread)

    def __len__(self) -> int:
        return len(self.points)

    def sample(self, most: int, seed: int) -> Indices:
        """Up to `most` of its rows, in their order."""
        return np.sort(generator(seed, "reference").permutation(len(self))[:most])

    def extended(
        self, kept: Indices, parts: Sequence[Points], *, new_eras: bool = True
    ) -> "Reference":
        """Its `kept` rows, and then more points."""
        points = np.concatenate([self.points[kept], *parts])
        starts = np.cumsum([len(kept), *map(len, parts)])[:-1].tolist() * new_eras
        eras = [0]
        for start in (*kept.searchsorted(self.eras[1:]).tolist(), *starts):
            if min(start - eras[-1], len(points) - start) >= _SMALLEST_ERA:
                eras.append(start)
        added = self.things.max() + 1 + np.arange(len(points) - len(kept))
        things = np.append(self.things[kept], added)
        return Reference(points, eras, things, is_in_order=self.is_in_order)

    def meet(self, points: Points) -> list[Arrival]:
        similar = cosines(points, self.points)
        nearest = largest(similar, _NEIGHBOURS)[1]
        residuals = self._residuals_of(points, nearest)
        # Far from the centre, the same difference makes a smaller angle.
        shrinking = np.minimum(points[:, -1] / self._usual_height, 1) ** 2
        copies = np.minimum(1 - (1 - self._copy_cosine) * shrinking, _TWIN).tolist()
        places = (
            points,
            np.sort(similar),
            similar[:, self.distinct],
            nearest,
            self._subjects(nearest),
        )
        parts = *places, residuals.swapaxes(0, 1), copies
        return [Arrival(*each) for each in zip(*parts, strict=True)]

    def share_stranger(self, closeness: Any) -> Any:
        """The share of the reference that lies at least as far from its nearest neighbour."""
        found = (
            below[values.searchsorted(closeness, "right")] for values, below in self._closeness
        )
        return reduce(np.maximum, found)

    def kinship(self, subject: Points, others: Points) -> NDArray[np.float32]:
        """About 0 for images of unrelated things, and 2 for those of one class."""
        return (cosines(subject, others) - self._subject_mean) * self._kinship_scale

    def _subjects(self, nearest: Indices) -> Points:
        return on_sphere(self._diffused[nearest].sum(axis=1))

    def _residuals_of(self, points: Points, nearest: Indices) -> Points:
        return on_sphere(self._offsets(points, nearest) - self._usual_offsets)

    def _offsets(self, points: Points, nearest: Indices) -> Points:
        return np.stack([_NEIGHBOURS * points - self.points[nearest].sum(axis=1), points])


def _distinct(clips: Indices, twins: NDArray[np.bool_]) -> Indices:
    """The rows that stand for the others: no later twin, and of a clip one in `CLIP`."""
    rows = np.arange(len(clips))
    chosen = rows[((rows - clips.searchsorted(clips)) % CLIP == 0) & ~np.tril(twins, -1).any(1)]
    return chosen if len(chosen) >= _FEWEST else rows[:: len(rows) // _FEWEST]


def _distribution(values: NDArray[Any], weights: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    order = values.argsort(kind="stable")
    return values[order], np.concatenate([[0], weights[order].cumsum() / weights.sum()])


def _pair_moments(points: Points) -> tuple[float, float]:
    """The mean and the spread of the cosine between two of them."""
    some = points[:: 1 + len(points) // 400]
    pairs = cosines(some, some)[~np.eye(len(some), dtype=bool)]
    return float(pairs.mean(dtype=np.float64)), max(float(pairs.std(dtype=np.float64)), 1e-3)


def _within(count: int, lag: int) -> NDArray[np.bool_]:
    lag = min(lag, count // 4)
    return np.asarray(np.tri(count, k=lag, dtype=bool) & ~np.tri(count, k=-lag - 1, dtype=bool))


def _find_clips(similar: NDArray[np.float32], shots: NDArray[np.bool_]) -> tuple[Indices, float]:
    """A clip number for each point, and the cosine above which two points are copies."""
    apart = np.where(shots | _within(len(similar), CLIP), -1, similar).max(axis=1)
    copy = min(1 - _COPY * float(1 - np.median(apart)), _TWIN)
    to_last = np.diagonal(similar, -1)
    nearer = (similar[1:] > to_last[:, None]).sum(axis=1)
    of_its_clip = np.clip(len(similar) // 25, 2, 4)  # with the frame itself
    follows = (to_last > copy) | (nearer <= of_its_clip)
    return np.concatenate([[0], np.cumsum(~follows)]), copy
