"""The joint head: a shrinkage linear discriminant on all the experts' features."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_SHRINKAGE = 0.3
_FOLDS = 4
_SHARPNESS_CHOICES = 41


class Discriminant(NamedTuple):
    weight: Tensor
    bias: Tensor

    def logits(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight)


def fit_discriminant(features: Tensor, targets: Tensor, classes: int) -> Discriminant:
    """Equal priors, one shared covariance, and a sharpness chosen on held-out rows."""
    head = _fit(features, targets, classes)
    sharpness = _sharpness(features, targets, classes)
    return Discriminant(head.weight * sharpness, head.bias * sharpness)


def _fit(features: Tensor, targets: Tensor, classes: int) -> Discriminant:
    centre = features.mean(0)
    spread = features.std(0, correction=0)
    spread = spread + 0.1 * spread.mean() + 1e-6  # so that a near-dead feature is not blown up
    standard = (features - centre) / spread
    counts = torch.bincount(targets, minlength=classes)
    means = standard.new_zeros(classes, standard.shape[1]).index_add_(0, targets, standard)
    means /= counts.clamp(min=1)[:, None]
    residuals = standard - means[targets]
    covariance = residuals.T @ residuals / len(residuals)
    covariance.diagonal().add_(_SHRINKAGE * (standard.shape[1] / len(standard)) ** 0.5 + 1e-3)
    weight = torch.cholesky_solve(means.T, torch.linalg.cholesky(covariance))
    bias = -0.5 * (means.T * weight).sum(0) - (centre / spread) @ weight
    return Discriminant(weight / spread[:, None], bias.masked_fill(counts == 0, -torch.inf))


def _sharpness(features: Tensor, targets: Tensor, classes: int) -> float:
    """A raw discriminant is far too sure of itself; this factor makes `confidence` mean more."""
    held_out = torch.zeros_like(targets, dtype=torch.bool)
    held_out[targets.argsort(stable=True)[_FOLDS - 1 :: _FOLDS]] = True
    logits = _fit(features[~held_out], targets[~held_out], classes).logits(features[held_out])
    answers = targets[held_out]
    answerable = logits.gather(1, answers[:, None]).isfinite().flatten()
    if not answerable.any():
        return 1.0
    logits, answers = logits[answerable], answers[answerable]
    choices = torch.logspace(0, -3, _SHARPNESS_CHOICES).tolist()
    return float(min(choices, key=lambda c: functional.cross_entropy(logits * c, answers).item()))
