"""New kinds and new looks: arrivals that differ from the reference as the latest ones did.

An image's residual is what a Gaussian process on the reference leaves unexplained of it. Those of
normal images are unrelated. Each arrival's score is the covariance of its residual with those of
the latest observations, and it is priced by the scores of the reference, each left out in turn.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.special import ndtri

from everlearn._core.arrays import largest
from everlearn._core.block import Indices
from everlearn._monitor.evidence import Floats, cautious_p
from everlearn._monitor.reference import Arrival, Reference
from everlearn._monitor.space import cosines

_SPANS = np.array([15, 50, 150])[:, None]
# Each bet names a span, the share of the stream that it expects to have changed, and by how many
# standard deviations. A new look changes all of it.
_BETS = [(2, 0.1, 2), (1, 0.3, 1.5), (1, 0.3, 2.5), (1, 0.1, 2), (1, 0.1, 3), (1, 0.05, 3)]
COMPANY = len(_BETS)
_BETS += [(0, 1, 2), (0, 1, 1.3), (1, 1, 1.3), (1, 1, 0.6), (2, 1, 0.5)]
LOOK = len(_BETS) - COMPANY
_BET_SPANS, _BET_SHARES, _BET_SHIFTS = map(np.array, zip(*_BETS, strict=True))

_SHARPNESS, _NOISE = 2, 0.05
_NEIGHBOURS = 6
_LEAST_WEIGHT = 0.15  # of an observation that is not strange at all
_BURST_CORRELATION = 0.15  # above that of residuals in one known class
_MOST = 12  # so that a few shots of one odd thing raise no alarm
_MOST_SHOTS = 8
_CAUTION = 500
_SMALLEST_ERA = 12
_LAGS, _CHANCE = 32, 4


class Process:
    """The Gaussian process on a reference.

    Attributes:
        wanders: Whether reference images that came close in time are alike, as in a daily cycle.
        eras: Its points by era. A stream stays in one, so a score is ranked in each apart.
    """

    def __init__(self, reference: Reference) -> None:
        self.reference, basis = reference, reference.points[reference.distinct]
        size, similar = len(basis), cosines(basis, basis)
        kernel = _kernel(similar) + np.float32(_NOISE) * np.eye(size, dtype=np.float32)
        self._inverse = np.ascontiguousarray(linalg.inv(kernel), np.float32)
        self.precisions = self._inverse.diagonal().copy()
        self.wanders = reference.is_in_order and any(map(_is_serial, (similar, -self._inverse)))
        edges = pairwise([*reference.distinct.searchsorted(reference.eras), size])
        self.eras = [slice(a, b) for a, b in edges if b - a >= _SMALLEST_ERA] or [slice(None)]
        np.fill_diagonal(similar, -2)
        links = largest(similar, _NEIGHBOURS)[1].ravel()
        starts, shares = np.arange(size + 1) * _NEIGHBOURS, np.full(len(links), 1 / _NEIGHBOURS)
        self.about = sparse.csr_array((shares, links, starts), (size, size))

    def loading(self, kernel: NDArray[np.float32]) -> NDArray[np.float32]:
        """What each reference point adds to explaining the point that has this `kernel`."""
        return self._inverse @ kernel

    def loadings(self, weights: Floats, points: NDArray[np.int16]) -> Floats:
        """(sums, reference): the loadings of `points`, added up under each row of `weights`."""
        similar = cosines(points.astype(np.float32), self.reference.points)
        kernels = _kernel(similar[:, self.reference.distinct])
        if len(points) == 1:
            return np.asarray(weights * self.loading(kernels[0]))
        return np.asarray(weights.astype(np.float32) @ kernels @ self._inverse.T, np.float64)


class Residuals:
    """Those of the latest observations, whose `points` are the caller's, each in its slot.

    Of their loadings it holds one running sum for each span, so that a camera takes little room.
    """

    def __init__(self, process: Process, points: NDArray[np.int16]) -> None:
        self._process, self._reference, self._points = process, process.reference, points
        self._fading = (1 - 1 / _SPANS) ** np.arange(len(points))
        self._weights = np.zeros(len(points))
        self.sums: Floats = np.zeros((len(_SPANS), len(process.precisions)))

    def refill(self, arrivals: list[Arrival], slots: Indices, sums: Floats | None) -> None:
        """With the `arrivals` that lie in the first slots. `slots` has the latest first."""
        self._weights[: len(arrivals)] = [*map(self._weight, arrivals)]
        slots = slots[: len(self._points) - 1]
        weights = self._fading[:, : len(slots)] * self._weights[slots]
        self.sums = self._process.loadings(weights, self._points[slots]) if sums is None else sums

    def add(
        self,
        arrival: Arrival,
        slots: Indices,
        to_recent: NDArray[np.float32],
        in_burst: Floats,
        leeway: float,
    ) -> Floats:
        """The e-values for the latest observation.

        Args:
            slots: Its own, and then those of the observations before it.
            to_recent: Its cosines to those, the latest first.
            in_burst: How far each of them may be of one burst with it, from 0 to 1.
            leeway: How far the stream may dwell on a part of the reference, from 0 to 1.
        """
        kernel = _kernel(arrival.to_distinct)
        loading = self._process.loading(kernel)
        if not len(to_recent):
            e_values = np.ones(len(_BETS))
        elif arrival.is_in_reference:  # it has no residual to speak of
            e_values = _e_values(np.full(len(_SPANS), 0.5))
        else:
            recent, loadings = self._company(arrival, slots[1:], to_recent)
            scores = recent @ _kernel(to_recent) - loadings @ kernel
            variance = 1 / _SHARPNESS - kernel @ loading
            scores -= _BURST_CORRELATION * variance * (recent @ in_burst)
            usual = loadings / self._process.precisions
            # Where a known kind has come more often, the reference's own images score highly too.
            near = np.argsort(-kernel, kind="stable")[:_NEIGHBOURS]
            scores -= leeway * usual[:, near].mean(axis=1)
            usual = usual - leeway * (self._process.about @ usual.T).T
            stranger = self._reference.share_stranger(arrival.cosines[-1])
            p = [_p_values(scores, usual[:, era], stranger) for era in self._process.eras]
            e_values = _e_values(np.max(p, axis=0))
        self._weights[slots[0]] = self._weight(arrival)
        self.sums = self._fading[:, 1:2] * self.sums + self._weights[slots[0]] * loading
        if len(slots) == len(self._points):  # the oldest is about to give up its slot
            oldest = self._fading[:, -1:] * self._weights[slots[-1]]
            self.sums -= self._process.loadings(oldest, self._points[slots[-1:]])
        return e_values

    def _company(
        self, arrival: Arrival, slots: Indices, to_recent: NDArray[np.float32]
    ) -> tuple[Floats, Floats]:
        """For each span, the weights of the observations in `slots`, and their summed loadings."""
        weights = self._fading[:, : len(slots)] * self._weights[slots]
        # Other shots of the same thing are no company, and those just before it may well be such.
        shots = to_recent > arrival.shot_cosine
        shots[: np.cumprod(to_recent[:_MOST_SHOTS] > arrival.cosines[-1]).sum()] = True
        if not shots.any():
            return weights, self.sums
        fewer = shots if shots.mean() < 0.5 else ~shots
        part = self._process.loadings(weights[:, fewer], self._points[slots[fewer]])
        return weights * ~shots, self.sums - part if fewer is shots else part

    def _weight(self, arrival: Arrival) -> float:
        return float(_LEAST_WEIGHT + (1 - self._reference.share_stranger(arrival.cosines[-1])) ** 3)


def _kernel(similar: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.exp(_SHARPNESS * (similar - 1)) / _SHARPNESS)


def _p_values(scores: Floats, usual: Floats, stranger: float) -> Floats:
    """By rank. Beyond all of the `usual` scores their tail is drawn on, if the image is strange.

    One that is not may be of a rare kind that the reference happens to lack.
    """
    count = usual.shape[1]
    p = cautious_p((usual >= scores[:, None]).mean(axis=1), count)
    top = np.sort(usual)[:, -max(count // 20, 5) - 1 :]
    beyond = (scores - top[:, -1]).clip(0) / (top[:, 1:].mean(axis=1) - top[:, 0] + 1e-9)
    caution = _CAUTION / count
    return np.asarray(p * np.exp(-beyond).clip(np.clip(caution * stranger, 0.01, 1)))


def _e_values(p: Floats) -> Floats:
    scores = -ndtri(np.minimum(p, 0.98))[_BET_SPANS]
    if_changed = np.exp(_BET_SHIFTS * (scores - _BET_SHIFTS / 2))
    return np.asarray(np.minimum(1 + _BET_SHARES * (if_changed - 1), _MOST))


def _is_serial(pairs: NDArray[np.float32]) -> bool:
    """Whether the values next to the diagonal are larger than the others."""
    lags = min(_LAGS, len(pairs) // 4)
    near = np.concatenate([pairs.diagonal(lag) for lag in range(1, lags + 1)])
    usual = (pairs.sum(dtype=np.float64) - pairs.trace()) / (pairs.size - len(pairs))
    return bool(near.mean() - usual > _CHANCE * near.std() / len(near) ** 0.5)
