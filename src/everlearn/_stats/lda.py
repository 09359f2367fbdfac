"""Linear discriminant analysis of class moments, with exact leave-one-out scores.

The shared covariance is whitened by its Cholesky factor. That is triangular, so the first k
whitened columns depend on the first k features alone, and one factor serves every `Variant`.
"""

import copy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from everlearn._stats.discriminant import Discriminant
from everlearn._stats.moments import ClassMoments

_BETWEEN_WEIGHT = 0.1  # with one row to a class, only the means can show how features vary


class Variant(NamedTuple):
    """Going by angle suits classes of unequal size or spread, but not classes in a line."""

    columns: int
    by_angle: bool


Blend = dict[Variant, float]
"""What each variant's logits are multiplied by, before they are added up."""


class Products(NamedTuple):
    """Inner products of whitened rows and class means, both measured from the centre."""

    cross: Tensor
    """(rows, classes)."""
    of_means: Tensor
    """Their squared lengths: (classes,), or as each row sees them."""
    of_rows: Tensor
    """(rows, 1)."""


class Lda:
    def __init__(self, moments: ClassMoments, shrinkage: float) -> None:
        """`shrinkage` is what to add to the standardised variances if there were one row."""
        counts, means, scatter = moments
        total, classes = int(counts.sum()), int(counts.count_nonzero())
        self.counts, self._total, self._raw_means = counts, total, means
        self.centre = means[counts > 0].mean(0)
        gaps = (means - self.centre)[counts > 0] / classes**0.5
        covariance = scatter / total
        spread = (covariance.diagonal().clamp(min=0) + gaps.square().sum(0)).sqrt()
        # So that a near-dead feature is not blown up.
        spread += 0.1 * spread.mean() + 1e-4 * self.centre.abs().mean() + 1e-12
        if total < 2 * classes:
            covariance.addmm_(gaps.T, gaps, alpha=_BETWEEN_WEIGHT * (classes / total) ** 2)
        covariance /= spread.outer(spread)
        covariance.diagonal().add_(shrinkage / total**0.5 + 1e-3)
        self.whitening = _inverse_root(covariance) / spread[:, None]
        self.means = self.whiten(means) * (counts > 0)[:, None]
        self._directions: dict[int, Tensor] = {}

    @property
    def known(self) -> Tensor:
        return self.counts > 0

    def whiten(self, rows: Tensor) -> Tensor:
        return torch.mm(rows - self.centre, self.whitening)

    def radii(self, columns: int) -> Tensor:
        """The known classes' distances from the centre."""
        radii: Tensor = self.means[self.known, :columns].norm(dim=1)
        return radii

    def discriminant(self, blend: Blend) -> Discriminant:
        """With equal priors."""
        weight = self.means.new_zeros(max(variant.columns for variant in blend), len(self.means))
        bias = torch.zeros_like(weight[0])
        for variant, factor in blend.items():
            part = self._discriminant(variant).scaled(factor)
            weight[: variant.columns] += part.weight
            bias += part.bias
        return Discriminant(weight, bias)

    def _discriminant(self, variant: Variant) -> Discriminant:
        weight, means = self._weight(variant.columns), self.means[:, : variant.columns]
        lengths = means.square().sum(1)
        bias = -0.5 * lengths
        if variant.by_angle:
            weight = weight * (self.radii(variant.columns).mean() * (lengths + 1e-12).rsqrt())
            bias = torch.zeros_like(bias)
        bias = bias - self.centre[: variant.columns] @ weight
        return Discriminant(weight, bias.masked_fill(~self.known, -torch.inf))

    def logits(self, products: Products, variant: Variant) -> Tensor:
        """What `discriminant` would give for one variant."""
        logits = products.cross - 0.5 * products.of_means
        if variant.by_angle:
            radius = self.radii(variant.columns).mean()
            logits = products.cross * radius * (products.of_means + 1e-12).rsqrt()
        return logits.masked_fill(~self.known, -torch.inf)

    def left_out(self, whitened: Tensor, targets: Tensor, columns: int) -> Products:
        """For each row, as if the moments lacked it. Its class must have another row.

        Without a row, its class's mean moves away from it, and the covariance loses one outer
        product, which Sherman and Morrison's formula takes out of the inverse.
        """
        rows, means = whitened[:, :columns], self.means[:, :columns]
        residuals, own = rows - means[targets], (torch.arange(len(rows), device="cpu"), targets)
        step = 1 / (self.counts[targets] - 1)
        square, along = residuals.square().sum(1), (rows * residuals).sum(1)
        cross, means_along = rows @ means.T, residuals @ means.T
        of_means = means.square().sum(1).repeat(len(rows), 1)
        of_means[own] += step * (step * square - 2 * means_along[own])
        cross[own] -= step * along
        means_along[own] -= step * square
        lost = (1 + step) / self._total
        gain = (lost / (1 - lost * square).clamp(min=1e-4))[:, None]
        along = along[:, None]
        return Products(
            cross + gain * along * means_along,
            (of_means + gain * means_along.square()).clamp(min=0),
            rows.square().sum(1, keepdim=True) + gain * along.square(),
        )

    def with_means_of(self, rows: Tensor, targets: Tensor, classes: int) -> "Lda":
        """One whose class means take in `rows`, at a small part of the cost of a new covariance."""
        moved, places = targets.unique(return_inverse=True)
        room = (0, 0, 0, max(classes - len(self.counts), 0))
        counts, means = functional.pad(self.counts, room[2:]), functional.pad(self._raw_means, room)
        arrivals = places.bincount()
        sums = (means[moved] * counts[moved, None]).index_add_(0, places, rows)
        whitened = self.whiten(sums / (counts[moved] + arrivals)[:, None])
        twin: Lda = copy.copy(self)
        twin.counts = counts.index_add(0, moved, arrivals)
        twin.means = functional.pad(self.means, room).index_copy(0, moved, whitened)
        twin._directions = {
            k: functional.pad(weight, room[2:]).index_copy(
                1, moved, self.whitening[:k, :k] @ whitened[:, :k].T
            )
            for k, weight in self._directions.items()
        }
        return twin

    def _weight(self, columns: int) -> Tensor:
        if columns not in self._directions:
            whitening, means = self.whitening[:columns, :columns], self.means[:, :columns]
            self._directions[columns] = whitening @ means.T
        return self._directions[columns]


def _inverse_root(covariance: Tensor) -> Tensor:
    """Upper triangular."""
    root, failed = torch.linalg.cholesky_ex(covariance)
    if failed:  # rows were taken out, and rounding outweighs the scatter that is left
        root = covariance.diagonal().abs().sqrt().diag()
    identity = torch.eye(len(root), dtype=root.dtype, device="cpu")
    inverse: Tensor = torch.linalg.solve_triangular(root.T, identity, upper=True)
    return inverse.contiguous()
