"""Finding the coordinates in which some codes have the least sum of marginal entropies.

Their joint entropy does not depend on the coordinates, so these are the most independent ones.
The rotation is RADICAL's (Learned-Miller and Fisher, 2003). A ring is judged by the same measure.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

HARMONICS = 8
"""Of a curve."""

_TURNS = np.radians([0, *range(-40, 45, 8), -3, 3, 44])
_LEAST_GAIN = 0.7  # nats, over the root of the rows; less is chance
_RING_GAIN, _KEPT_RING_GAIN = 0.04, 0.01  # nats; the gap keeps a ring from coming and going
_RING_HARMONICS = 4  # with more, any scatter of clusters would pass for a ring
_CUTS = np.linspace(-np.pi, np.pi, 72, endpoint=False)
_CUT_SHARPNESS = 60.0
_CUT_LOYALTY = 0.3  # of the mean density, for each radian that the cut would move


class Ring(NamedTuple):
    """Two columns that lie along a curve round `centre`, which need not close."""

    pair: tuple[int, int]
    centre: Floats
    turn: Floats
    """(2, 2). It brings the ring's emptiest part to the angle of pi, where angles wrap."""
    gain: float


def entropies(rows: Floats) -> Floats:
    """Of each row's values, up to a constant, from the gaps between their order statistics."""
    ordered = np.sort(rows.astype(np.float32))
    step = round(rows.shape[-1] ** 0.5)
    gaps = np.diff(ordered[..., step // 8 :: step // 2])
    return np.asarray(np.log(gaps + 1e-6).mean(-1), np.float64)


def sweep(codes: Floats, fixed: set[tuple[int, int]]) -> Floats:
    """A rotation that turns each pair of whitened columns once, but for the `fixed` pairs."""
    columns, rotation = codes.T.copy(), np.eye(codes.shape[1])
    turns = np.stack([_turn(angle).T for angle in _TURNS])
    for i, j in combinations(range(len(columns)), 2):
        if {(i, j), (j, i)} & fixed:
            continue
        turned = turns @ columns[[i, j]]
        totals = entropies(turned).sum(1)
        best = totals.argmin()
        if totals[0] - totals[best] > _LEAST_GAIN / len(codes) ** 0.5:
            columns[[i, j]] = turned[best]
            rotation[:, [i, j]] = rotation[:, [i, j]] @ turns[best].T
    return rotation


def find_rings(codes: Floats, known: set[tuple[int, int]]) -> list[Ring]:
    """Pairs that are better told as an angle and a radius. `known` ones keep their order."""
    found: list[Ring] = []
    pairs = (p[::-1] if p[::-1] in known else p for p in combinations(range(codes.shape[1]), 2))
    for ring in sorted((_as_ring(codes, p, p in known) for p in pairs), key=lambda r: -r.gain):
        taken = {column for other in found for column in other.pair}
        least = _KEPT_RING_GAIN if ring.pair in known else _RING_GAIN
        if ring.gain > least and taken.isdisjoint(ring.pair):
            found.append(ring)
    return found


def fit_curves(angles: Floats, values: Floats, harmonics: int = HARMONICS) -> tuple[Floats, Floats]:
    """Fourier weights (a constant, cosines, sines) for each column, and what they leave of it."""
    multiples = angles[:, None] * np.arange(1, harmonics + 1)
    basis = np.column_stack([np.ones(len(angles)), np.cos(multiples), np.sin(multiples)])
    ridge = np.diag([0, *[0.003 * len(angles)] * 2 * harmonics])  # for angles that no code has
    weights = np.asarray(np.linalg.solve(basis.T @ basis + ridge, basis.T @ values), np.float64)
    return weights, values - basis @ weights


def _as_ring(codes: Floats, pair: tuple[int, int], known: bool) -> Ring:
    points = codes[:, pair]
    # The circle that fits best: |p|^2 = 2 c.p + constant, with p whitened.
    centre = points.T @ np.square(points).sum(1) / (2 * len(points))
    angles, radii = _polar(points - centre)
    if radii.std() > 0.4 * radii.mean():  # a blob's is 0.52
        return Ring(pair, centre, np.eye(2), 0.0)
    density = np.exp(_CUT_SHARPNESS * (np.cos(angles - _CUTS[:, None] - np.pi) - 1)).sum(1)
    turn = _turn(_CUTS[(density / density.mean() + known * _CUT_LOYALTY * abs(_CUTS)).argmin()])
    angles, radii = _polar((points - centre) @ turn)
    polar = entropies(np.stack([angles, fit_curves(angles, radii, _RING_HARMONICS)[1]])).sum()
    gain = entropies(points.T).sum() - polar - np.log(radii + 1e-9).mean()
    return Ring(pair, centre, turn, float(gain))


def _polar(points: Floats) -> tuple[Floats, Floats]:
    return np.arctan2(points[:, 1], points[:, 0]), np.hypot(points[:, 0], points[:, 1])


def _turn(angle: float) -> Floats:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
