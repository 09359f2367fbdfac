"""Where features are compared: on a sphere about the reference's mean."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from everlearn._core.block import Features, State

# Points are whole numbers of this length, so that every partial sum of a product of two is exact
# in float32. No result then depends on how a stream was cut into calls.
_LENGTH = 4000
_MOST_AXES = 8
_ROWS_PER_AXIS = 25
_MOST_DAMPING = 0.65

Points = NDArray[np.float32]


@dataclass(frozen=True)
class Space:
    """Turns features into points.

    Attributes:
        axes: The few directions of greatest variance, which often hold the background or the
            light. Each is scaled so that taking it out leaves it no larger than the last.
        height: One more coordinate, without which the distance from the centre would be lost.
    """

    centre: Features
    axes: NDArray[np.float64]
    height: float

    @classmethod
    def around(cls, features: Features) -> Self:
        centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        rows = features - centre
        count = min(_MOST_AXES, len(rows) // _ROWS_PER_AXIS, rows.shape[1])
        _, sizes, axes = randomized_svd(
            rows / (np.abs(rows).max() or 1), count, n_iter=2, random_state=0
        )
        damping = np.minimum(1 - sizes[-1] / sizes.clip(1e-30), _MOST_DAMPING)
        axes = axes.astype(np.float64) * np.sqrt(damping)[:, None]
        radius = float(np.median(np.linalg.norm(rows - rows @ axes.T @ axes, axis=1)))
        least = 1e-3 * float(np.linalg.norm(centre)) or 1.0
        return cls(centre, axes, radius / 2 or least)

    def __call__(self, features: Features) -> Points:
        rows, heights = features.astype(np.float64) - self.centre, np.ones((len(features), 1))
        return on_sphere(np.hstack([rows - rows @ self.axes.T @ self.axes, self.height * heights]))

    def state(self) -> State:
        return dict(vars(self))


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
