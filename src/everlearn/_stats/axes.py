"""An invertible change of coordinates that gives each factor of some codes one dimension."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from everlearn._stats.rotation import HARMONICS, Floats, find_rings, fit_curves, sweep

FEWEST_CODES = 256
MOST_TURNED = 32
"""Dimensions in one fit, whose time grows as their square."""

_PLAIN, _ANGLE, _RADIUS, _FOLLOWER = 0, 1, 2, 3
_NOISE = 0.3  # of the posterior's own; without any, a dimension's faintest ripples would count
_LEAST_VARIANCE = 1e-4
_LEAST_EXPLAINED = 0.25  # of a follower's variance
_SWEPT_ANGLE = 0.8 * np.pi  # each way, by a leader that is no angle; so its ends do not meet


class Axes(nn.Module):
    """A linear map, after which curves are straightened. Until `fit`, this is the identity.

    A pair that forms a ring becomes an angle, in radians, and a radius. A radius, and any other
    dimension that mostly follows a stronger one, is measured from its curve along that leader.
    """

    centre: Tensor
    matrix: Tensor
    inverse: Tensor
    roles: Tensor
    partners: Tensor
    """The other dimension of a ring, a follower's leader, or the dimension itself."""
    curves: Tensor
    """Fourier weights, over the partner's value times `rates`."""
    rates: Tensor

    def __init__(self, latents: int) -> None:
        super().__init__()
        eye = torch.eye(latents, dtype=torch.float32, device="cpu")
        self.register_buffer("centre", eye.new_zeros(latents))
        self.register_buffer("matrix", eye)
        self.register_buffer("inverse", eye.clone())
        self.register_buffer("roles", eye.new_zeros(latents).long())
        self.register_buffer("partners", torch.arange(latents, device="cpu"))
        self.register_buffer("curves", eye.new_zeros(latents, 1 + 2 * HARMONICS))
        self.register_buffer("rates", eye.new_ones(latents))

    @property
    def angles(self) -> list[int]:
        return (self.roles == _ANGLE).nonzero().flatten().tolist()

    def forward(self, codes: Tensor) -> Tensor:
        polar = self._polar(codes)
        return polar - self._on_curves(polar)

    def undo(self, turned: Tensor) -> Tensor:
        polar = turned + self._on_curves(turned)
        angle, radius = self._pairs(polar)
        linear = self._by_role(polar, radius * angle.cos(), radius * angle.sin())
        return linear @ self.inverse + self.centre

    def deviations(self, codes: Tensor, deviations: Tensor) -> Tensor:
        """Of each new coordinate, to first order, from independent `deviations` of `codes`."""
        columns = [*(deviations.square() @ self.matrix.square()).sqrt().T]
        with torch.inference_mode(False), torch.enable_grad():
            codes = codes.clone().requires_grad_()
            totals = self(codes).sum(0)
            for j in self.roles.nonzero().flatten().tolist():
                (slopes,) = torch.autograd.grad(totals[j], codes, retain_graph=True)
                columns[j] = (slopes * deviations).norm(dim=1)
        return torch.stack(columns, 1)

    def reset(self, dimensions: Tensor) -> None:
        """Leave these dimensions as they come. They must include all that they were fitted with."""
        blank = Axes(len(self.centre)).to(self.centre.device)
        for values, neutral in zip(self.buffers(), blank.buffers(), strict=True):
            values[dimensions] = neutral[dimensions]

    def fit(
        self,
        means: Tensor,
        deviations: Tensor,
        group: NDArray[np.int64],
        free: Tensor,
        rng: np.random.Generator,
    ) -> None:
        """Improve the axes of `group` on some posteriors. Other `free` dimensions are reset."""
        if not len(group):
            self.reset(free)
            return
        noise = _NOISE * deviations.numpy(force=True) * rng.standard_normal(means.shape)
        noisy = means.numpy(force=True) + noise
        codes = noisy[:, group]
        places = {dimension: place for place, dimension in enumerate(group.tolist())}
        rings = ((angle, int(self.partners[angle])) for angle in self.angles)
        known = {(places[i], places[j]) for i, j in rings if i in places and j in places}
        centre = codes.mean(0)
        matrix = _whitening_like(self.matrix.numpy(force=True)[np.ix_(group, group)], codes)
        for _ in range(2):
            matrix = matrix @ sweep((codes - centre) @ matrix, known)

        self.reset(free)
        for ring in find_rings((codes - centre) @ matrix, known):
            pair = list(ring.pair)
            centre = centre + ring.centre @ np.linalg.inv(matrix)[pair]
            matrix[:, pair] = matrix[:, pair] @ ring.turn
            angle, radius = group[pair].tolist()
            self.roles[angle], self.roles[radius] = _ANGLE, _RADIUS
            self.partners[angle], self.partners[radius] = radius, angle
        # Left white, the faintest directions would count in a distance as much as the strongest.
        is_plain = (self.roles[group] == _PLAIN).numpy(force=True)
        matrix *= np.where(is_plain, np.linalg.norm(np.linalg.inv(matrix), axis=1), 1)
        self.centre[group] = self.centre.new_tensor(centre)
        self.matrix[np.ix_(group, group)] = self.centre.new_tensor(matrix)
        self.inverse[np.ix_(group, group)] = self.centre.new_tensor(np.linalg.inv(matrix))

        # By the usual noise, since an angle's is boundless at its ring's centre.
        usual_noise = self.deviations(means, deviations).median(0).values
        strengths = (self(means).std(0) / usual_noise)[group]
        order = group[(-strengths).argsort().numpy(force=True)].tolist()
        self._fit_curves(self._polar(means.new_tensor(noisy)).double().numpy(force=True), order)

    def _fit_curves(self, polar: Floats, strongest_first: list[int]) -> None:
        """Each dimension follows the leader that explains most of it, or becomes a leader."""
        roles = self.roles.tolist()
        rates = {j: 1.0 for j in strongest_first if roles[j] == _ANGLE}
        for j in (j for j in strongest_first if roles[j] != _ANGLE):
            leaders = [int(self.partners[j])] if roles[j] == _RADIUS else [*rates]
            fits = {i: fit_curves(rates[i] * polar[:, i], polar[:, j]) for i in leaders}
            best = min(fits, key=lambda i: fits[i][1].var(), default=None)
            most = np.inf if roles[j] == _RADIUS else (1 - _LEAST_EXPLAINED) * polar[:, j].var()
            if best is None or fits[best][1].var() >= most:
                rates[j] = _SWEPT_ANGLE / (abs(polar[:, j]).max() + 1e-6)
                continue
            self.roles[j] = _RADIUS if roles[j] == _RADIUS else _FOLLOWER
            self.partners[j], self.rates[j] = best, float(rates[best])
            self.curves[j] = self.centre.new_tensor(fits[best][0])

    def _polar(self, codes: Tensor) -> Tensor:
        linear = (codes - self.centre) @ self.matrix
        x, y = self._pairs(linear)
        x = x.where((x != 0) | (y != 0), 1e-6)  # the origin has no angle, and no gradient
        return self._by_role(linear, torch.atan2(y, x), (x.square() + y.square()).sqrt())

    def _pairs(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """For each dimension, the first and the second value of its ring."""
        others, first = values[:, self.partners], self.roles == _ANGLE
        return values.where(first, others), others.where(first, values)

    def _by_role(self, plain: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return first.where(self.roles == _ANGLE, second.where(self.roles == _RADIUS, plain))

    def _on_curves(self, values: Tensor) -> Tensor:
        """Where each dimension's curve lies, at its leader's value. Without a curve, 0."""
        angles = values[:, self.partners] * self.rates
        angles = angles.where(self.roles[self.partners] == _ANGLE, angles.clamp(-np.pi, np.pi))
        multiples = angles[..., None] * torch.arange(1, HARMONICS + 1, device=angles.device)
        waves = torch.cat([multiples.cos(), multiples.sin()], dim=-1)
        return self.curves[:, 0] + (waves * self.curves[:, 1:]).sum(-1)


def _whitening_like(earlier: Floats, codes: Floats) -> Floats:
    """Of all the matrices that whiten `codes`, the nearest to an `earlier` one."""
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(codes.T)))
    spreads = np.sqrt(variances.clip(min=_LEAST_VARIANCE))
    left, _, right = np.linalg.svd((directions * spreads).T @ earlier)
    return np.asarray(directions / spreads @ left @ right)
