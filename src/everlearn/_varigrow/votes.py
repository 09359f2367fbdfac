"""What the experts add to the joint head."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

_HARSHEST_VOTE = -6.0  # nats; an expert that has barely met a class must not rule it out


def with_votes(logits: Tensor, experts_logits: Sequence[Tensor], weight: float) -> Tensor:
    """Add, for each class, the highest log probability that any expert gives it.

    The joint head knows a class from a few stored images, and its expert from all of them. Taking
    the highest keeps an expert from voting down a class that another context shows differently.
    """
    if not weight:
        return logits
    votes = []
    for own in experts_logits:
        vote = own.log_softmax(1)
        votes.append(functional.pad(vote, (0, logits.shape[1] - vote.shape[1]), value=-torch.inf))
    best = torch.stack(votes).amax(0)
    return logits + weight * best.clamp(min=_HARSHEST_VOTE).where(best > -torch.inf, 0)
