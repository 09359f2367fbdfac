"""An invertible change of coordinates that gives each factor of some codes one dimension."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from everlearn._stats.rotation import HARMONICS, Floats, find_rings, sweep

FEWEST_CODES = 256
MOST_TURNED = 32
"""Dimensions in one fit, whose time grows as their square."""

_PLAIN, _ANGLE, _RADIUS = 0, 1, 2
_NOISE = 0.3  # of the posterior's own; without any, a dimension's faintest ripples would count
_LEAST_VARIANCE = 1e-4


class Axes(nn.Module):
    """A linear map, after which a pair that forms a ring becomes an angle and a radius.

    The angle is in radians. The radius is measured from the ring's outline, so it is about 0.
    Until `fit` is called, this is the identity.
    """

    centre: Tensor
    matrix: Tensor
    inverse: Tensor
    roles: Tensor
    partners: Tensor
    """The other dimension of a ring, or the dimension itself."""
    outlines: Tensor

    def __init__(self, latents: int) -> None:
        super().__init__()
        eye = torch.eye(latents, dtype=torch.float32, device="cpu")
        self.register_buffer("centre", eye.new_zeros(latents))
        self.register_buffer("matrix", eye)
        self.register_buffer("inverse", eye.clone())
        self.register_buffer("roles", eye.new_zeros(latents).long())
        self.register_buffer("partners", torch.arange(latents, device="cpu"))
        self.register_buffer("outlines", eye.new_zeros(latents, 1 + 2 * HARMONICS))

    @property
    def angles(self) -> list[int]:
        return (self.roles == _ANGLE).nonzero().flatten().tolist()

    def forward(self, codes: Tensor) -> Tensor:
        linear = (codes - self.centre) @ self.matrix
        x, y = self._pairs(linear)
        angle = torch.atan2(y, x)
        radius = (x.square() + y.square()).sqrt() - self._outline(angle)
        return self._by_role(linear, angle, radius)

    def undo(self, turned: Tensor) -> Tensor:
        angle, radius = self._pairs(turned)
        radius = radius + self._outline(angle)
        linear = self._by_role(turned, radius * angle.cos(), radius * angle.sin())
        return linear @ self.inverse + self.centre

    def deviations(self, codes: Tensor, deviations: Tensor) -> Tensor:
        """Of each new coordinate, to first order, from independent `deviations` of `codes`."""
        x, y = self._pairs((codes - self.centre) @ self.matrix)
        angle, square = torch.atan2(y, x), x.square() + y.square() + 1e-12
        slope = (self._outline(angle + 0.01) - self._outline(angle - 0.01)) / 0.02
        # How each coordinate moves with its own linear one, and with its partner's.
        own = self._by_role(
            torch.ones_like(x), -y / square, y * square.rsqrt() - slope * x / square
        )
        other = self._by_role(0 * x, x / square, x * square.rsqrt() + slope * y / square)
        ours, theirs, variances = self.matrix, self.matrix[:, self.partners], deviations.square()
        total = own.square() * (variances @ ours.square())
        total += other.square() * (variances @ theirs.square())
        return (total + 2 * own * other * (variances @ (ours * theirs))).clamp(min=0).sqrt()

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
        codes = (means.numpy(force=True) + noise)[:, group]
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
            self.outlines[radius] = self.outlines[angle] = self.centre.new_tensor(ring.outline)
        # Left white, the faintest directions would count in a distance as much as the strongest.
        is_plain = (self.roles[group] == _PLAIN).numpy(force=True)
        matrix *= np.where(is_plain, np.linalg.norm(np.linalg.inv(matrix), axis=1), 1)
        self.centre[group] = self.centre.new_tensor(centre)
        self.matrix[np.ix_(group, group)] = self.centre.new_tensor(matrix)
        self.inverse[np.ix_(group, group)] = self.centre.new_tensor(np.linalg.inv(matrix))

    def _pairs(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """For each dimension, the first and the second value of its ring."""
        others, first = values[:, self.partners], self.roles == _ANGLE
        return values.where(first, others), others.where(first, values)

    def _by_role(self, plain: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return first.where(self.roles == _ANGLE, second.where(self.roles == _RADIUS, plain))

    def _outline(self, angle: Tensor) -> Tensor:
        multiples = angle[..., None] * torch.arange(1, HARMONICS + 1, device=angle.device)
        waves = torch.cat([multiples.cos(), multiples.sin()], dim=-1)
        return self.outlines[:, 0] + (waves * self.outlines[:, 1:]).sum(-1)


def _whitening_like(earlier: Floats, codes: Floats) -> Floats:
    """Of all the matrices that whiten `codes`, the nearest to an `earlier` one."""
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(codes.T)))
    spreads = np.sqrt(variances.clip(min=_LEAST_VARIANCE))
    left, _, right = np.linalg.svd((directions * spreads).T @ earlier)
    return np.asarray(directions / spreads @ left @ right)
