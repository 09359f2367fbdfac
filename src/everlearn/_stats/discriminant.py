"""A shrinkage linear discriminant, fitted afresh to rows of features that may change."""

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
        """It reads as many of the first columns as it has weights for."""
        return torch.addmm(self.bias, features[:, : len(self.weight)], self.weight)

    def with_room(self, classes: int) -> "Discriminant":
        """With no chance for the classes that it lacks."""
        room = (0, classes - len(self.bias))
        weight, bias = functional.pad(self.weight, room), self.bias
        return Discriminant(weight, functional.pad(bias, room, value=-torch.inf))

    def scaled(self, factor: float) -> "Discriminant":
        return Discriminant(self.weight * factor, self.bias * factor)


class Calibration(NamedTuple):
    sharpness: float
    loss: float


def fit_discriminant(features: Tensor, targets: Tensor, classes: int) -> Discriminant:
    """Equal priors, one shared covariance, and a sharpness chosen on held-out rows."""
    head, held_out = _fit(features, targets, classes), rows_to_hold_out(targets)
    blind = _fit(features[~held_out], targets[~held_out], classes)
    return head.scaled(calibrate(blind.logits(features[held_out]), targets[held_out]).sharpness)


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
    return solve(means, covariance, counts, centre, spread)


def solve(
    means: Tensor,
    covariance: Tensor,
    counts: Tensor,
    centre: Tensor,
    spread: Tensor,
    shrinkage: float | None = None,
) -> Discriminant:
    """From the moments of (features - centre) / spread. Shrinks `covariance` in place."""
    usual = _SHRINKAGE * (len(covariance) / int(counts.sum())) ** 0.5 + 1e-3
    covariance.diagonal().add_(shrinkage or usual)
    weight = torch.cholesky_solve(means.T, torch.linalg.cholesky(covariance))
    bias = -0.5 * (means.T * weight).sum(0) - (centre / spread) @ weight
    return Discriminant(weight / spread[:, None], bias.masked_fill(counts == 0, -torch.inf))


def rows_to_hold_out(targets: Tensor) -> Tensor:
    held_out = torch.zeros_like(targets, dtype=torch.bool)
    held_out[targets.argsort(stable=True)[_FOLDS - 1 :: _FOLDS]] = True
    return held_out


def calibrate(logits: Tensor, answers: Tensor) -> Calibration:
    """A raw discriminant is far too sure of itself; a sharpness makes `confidence` mean more."""
    answerable = logits.gather(1, answers[:, None]).isfinite().flatten()
    if not answerable.any():
        return Calibration(1.0, 0.0)
    logits, answers = logits[answerable], answers[answerable]
    choices = torch.logspace(0, -3, _SHARPNESS_CHOICES).tolist()
    trials = (Calibration(c, functional.cross_entropy(logits * c, answers).item()) for c in choices)
    return min(trials, key=lambda trial: trial.loss)
