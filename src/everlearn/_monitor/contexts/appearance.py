"""How one context's images look: a Gaussian over signatures, with one mean for each class."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from everlearn._core.block import State

_HORIZON = 4096  # images
_LEAST_SPREAD = 0.004  # one grey level in 255; anything finer is no visible change
_FOREIGN_SHARE = 0.1
_FEWEST_FOR_A_SHIFT = 8


class ClassGaussian:
    """`ridge` is a share of the mean variance, added to every variance before whitening."""

    def __init__(self, size: int, least_spread: float = _LEAST_SPREAD, ridge: float = 0) -> None:
        self._least_spread, self._ridge = least_spread, ridge
        self._covariance = torch.zeros(size, size, dtype=torch.float64, device="cpu")
        self._means = self._covariance.new_zeros(0, size)
        self._counts = self._covariance.new_zeros(0)
        self._degrees = 0.0  # of freedom in the covariance
        self._refresh()

    @property
    def size(self) -> int:
        return len(self._covariance)

    @property
    def counts(self) -> Tensor:
        return self._counts

    @property
    def images(self) -> int:
        return int(self._counts.sum())

    def is_familiar(self, targets: Tensor) -> Tensor:
        """False for a class that is absent from this context, or far rarer than the usual one."""
        return functional.pad(self._familiar, (0, 1))[targets.clamp(max=len(self._familiar))]

    def expected_foreign_share(self, run: float = 1) -> float:
        """The rare classes' share, plus Good and Turing's estimate for classes not met yet.

        That is the share of those that were met once: in one `run` of images, or little more.
        """
        rare = self._counts[~self._familiar | (self._counts < 2 * run)]
        return float(rare.sum()) / max(self.images, 1)

    def mean_shift(self, signatures: Tensor, targets: Tensor) -> float:
        """The squared Mahalanobis distance that the images lie, as a whole, from their classes.

        Leaving out each image's product with itself makes this 0 on average when nothing has
        changed, and blind to a lone outlier.
        """
        familiar = self.is_familiar(targets)
        count = int(familiar.sum())
        if count < _FEWEST_FOR_A_SHIFT:
            return 0.0
        whitened = self.residuals(signatures[familiar], targets[familiar])
        return float(whitened.sum(0).square().sum() - whitened.square().sum()) / (count**2 - count)

    def residuals(self, signatures: Tensor, targets: Tensor) -> Tensor:
        """Whitened offsets from the means of known classes, with outliers pulled in."""
        whitened = (signatures - self._means[targets]) @ self._whitening
        return whitened * self._outlier_discount(whitened)

    def overall_mean(self) -> Tensor:
        return self._counts @ self._means / max(self.images, 1)

    def heading_from(self, point: Tensor) -> Tensor:
        """The whitened direction in which the overall mean lies from `point`."""
        return functional.normalize((self.overall_mean() - point) @ self._whitening, dim=0)

    def distances(self, signatures: Tensor) -> Tensor:
        """Log of the squared distance to the nearest class, per dimension: near 0 is typical."""
        if not len(self._centres):
            return torch.zeros_like(signatures[:, 0])
        nearest = torch.cdist(signatures @ self._whitening, self._centres).amin(1)
        return ((nearest.square() + 1) / self.size).log()

    def update(self, signatures: Tensor, targets: Tensor) -> None:
        if self._degrees >= self.size:
            signatures = self._pull_in_outliers(signatures, targets)
        arrivals = torch.bincount(targets, minlength=len(self._counts)).double()
        self._make_room(len(arrivals))
        self._counts += arrivals

        memory = torch.maximum(self._counts.clamp(max=_HORIZON), arrivals)[targets, None]
        self._means.index_add_(0, targets, (signatures - self._means[targets]) / memory)
        residuals = signatures - self._means[targets]
        gained = float((1 - 1 / memory).sum())
        if gained:
            self._degrees = min(self._degrees, _HORIZON) + gained
            self._covariance += (
                residuals.T @ residuals - gained * self._covariance
            ) / self._degrees
        self._refresh()

    def forget_lone(self, copied: Sequence[int]) -> None:
        """Drop each class whose mean is one image's signature: those of one, and the `copied`."""
        lone = self._counts == 1
        lone[[target for target in copied if target < len(lone)]] = True
        self.forget(lone)

    def forget(self, marked: Tensor) -> None:
        self._counts[marked], self._means[marked] = 0, 0
        self._refresh()

    def merge(self, kept: int, merged: int) -> None:
        """The gap between the two classes' means becomes scatter within the one."""
        self._make_room(max(kept, merged) + 1)
        total = float(self._counts[kept] + self._counts[merged])
        share = float(self._counts[merged]) / max(total, 1)
        gap = self._means[merged] - self._means[kept]
        self._covariance += gap.outer(gap) * share * (1 - share) * total / max(self.images, 1)
        self._means[kept] += share * gap
        self._counts[kept], self._counts[merged], self._means[merged] = total, 0, 0
        self._refresh()

    def _make_room(self, classes: int) -> None:
        extra = max(classes - len(self._counts), 0)
        self._counts = functional.pad(self._counts, (0, extra))
        self._means = functional.pad(self._means, (0, 0, 0, extra))

    def _pull_in_outliers(self, signatures: Tensor, targets: Tensor) -> Tensor:
        familiar = self.is_familiar(targets)
        centres = self._means[targets[familiar]]
        residuals = signatures[familiar] - centres
        discount = self._outlier_discount(residuals @ self._whitening)
        return signatures.index_put((familiar,), centres + residuals * discount)

    def _outlier_discount(self, whitened: Tensor) -> Tensor:
        """Shortens whatever is more than twice the typical length."""
        lengths: Tensor = whitened.norm(dim=1, keepdim=True)
        return (lengths / (2 * math.sqrt(self.size))).clamp(min=1).reciprocal()

    def _refresh(self) -> None:
        typical_count = self._counts.square().sum() / max(self.images, 1)
        self._familiar = self._counts > _FOREIGN_SHARE * typical_count
        # Few images make some directions look narrower than they are.
        doubt = self._covariance.diagonal() * self.size / (self._degrees + 1)
        floor = self._least_spread**2 + self._ridge * self._covariance.diagonal().mean()
        root = torch.linalg.cholesky(self._covariance + torch.diag(doubt + floor))
        identity = torch.eye(self.size, dtype=root.dtype, device="cpu")
        self._whitening: Tensor = torch.linalg.solve_triangular(root, identity, upper=False).T
        vars(self).pop("_centres", None)

    @cached_property
    def _centres(self) -> Tensor:
        return self._means[self._familiar] @ self._whitening

    def state(self) -> State:
        return {
            "covariance": self._covariance,
            "means": self._means,
            "counts": self._counts,
            "degrees": self._degrees,
        }

    def restore(self, state: State) -> None:
        self._covariance, self._means, self._counts = (
            torch.as_tensor(state[name]).clone() for name in ("covariance", "means", "counts")
        )
        self._degrees = state["degrees"]
        self._refresh()
