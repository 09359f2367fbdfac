"""A temperature for each image, which rises as the root of its best class's lead.

One covariance for all classes understates the spread of those that lie far out. So a discriminant
is too sure of its clearest answers and too unsure of the rest, which no single temperature mends.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

_FACTORS = torch.logspace(0.15, 0.6, 31, dtype=torch.float32, device="cpu")
CHOICES = 1 + len(_FACTORS)
_LAST_RIVAL = 10  # the lead is over this one, so that a far-off class has no say in it
_COUNTED = 128  # classes; the rest hold next to no probability
_LEAST_PROBABILITY = 1e-4  # so that wrong labels cannot rule the fit
_LEAST_GAIN = 10.0  # in summed log loss; less may be chance


class Tempering(NamedTuple):
    """It never changes the order of an image's classes."""

    factor: float
    rival: int

    @classmethod
    def fit(cls, losses: Tensor, classes: int) -> Self | None:
        """To held-out images' `tempering_losses`. None if they need none."""
        plain, *tempered = losses.sum(0).tolist()
        least, factor = min(zip(tempered, _FACTORS.tolist(), strict=True))
        return cls(factor, _rival(classes)) if classes > 1 and least < plain - _LEAST_GAIN else None

    def applied_to(self, logits: Tensor) -> Tensor:
        best = logits.topk(self.rival).values
        lead = best[:, :1] - best[:, -1:]
        return logits * (self.factor * (1 + lead).rsqrt())


def tempering_losses(logits: Tensor, answers: Tensor, classes: int) -> Tensor:
    """(rows, CHOICES): the log loss as it is, and at each factor. `classes` columns are finite."""
    best, places = logits.topk(min(_COUNTED, classes))
    shaped = Tempering(1, _rival(classes)).applied_to(best)
    trials = torch.cat([best[:, None], shaped[:, None] * _FACTORS[:, None]], dim=1)
    right = (places == answers[:, None])[:, None]
    return -((trials.softmax(2) * right).sum(2) + _LEAST_PROBABILITY).log()


def _rival(classes: int) -> int:
    return min(_LAST_RIVAL, classes // 2 + 1)
