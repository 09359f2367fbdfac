"""A temperature for each image, which rises as the root of its best class's lead.

One covariance for all classes understates the spread of those that lie far out. So a discriminant
is too sure of its clearest answers and too unsure of the rest, which no single temperature mends.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

_FACTORS = torch.logspace(0.15, 0.6, 31, dtype=torch.float32, device="cpu")
_LAST_RIVAL = 10  # the lead is over this one, so that a far-off class has no say in it
COUNTED = 128  # classes; the rest hold next to no probability
_LEAST_PROBABILITY = 1e-4  # so that wrong labels cannot rule the fit
_LEAST_GAIN = 10.0  # in summed log loss; less may be chance


class Tempering(NamedTuple):
    """It never changes the order of an image's classes."""

    factor: float
    rival: int

    @classmethod
    def fit(cls, logits: Tensor, answers: Tensor, classes: int) -> Self | None:
        """To held-out `logits`, of a head that knows `classes`. None if they need none."""
        if classes < 2:
            return None
        rival = min(_LAST_RIVAL, classes // 2 + 1)
        best, places = logits.topk(min(COUNTED, classes))
        has_rival = best[:, rival - 1].isfinite()  # a row may be from when there were few classes
        best, right = best[has_rival], (places == answers[:, None])[has_rival]

        def loss(tempered: Tensor) -> float:
            return -float(((tempered.softmax(1) * right).sum(1) + _LEAST_PROBABILITY).log().sum())

        shaped = cls(1, rival).applied_to(best)
        least, factor = min((loss(factor * shaped), factor) for factor in _FACTORS.tolist())
        return cls(factor, rival) if least < loss(best) - _LEAST_GAIN else None

    def applied_to(self, logits: Tensor) -> Tensor:
        best = logits.topk(self.rival).values
        lead = best[:, :1] - best[:, -1:]
        return logits * (self.factor * (1 + lead).rsqrt())
