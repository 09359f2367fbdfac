"""What the experts add to the joint head."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from everlearn._varigrow.expert import Expert

_HARSHEST_VOTE = -6.0  # nats; an expert that has barely met a class must not rule it out


def with_votes(
    logits: Tensor, experts: Sequence[Expert], features: Tensor, weight: float
) -> Tensor:
    """Add, for each class, the highest log probability that any expert gives it.

    The joint head knows a class from a few stored images, and its expert from all of them. Taking
    the highest keeps an expert from voting down a class that another context shows differently.
    `features` are all the experts', side by side.
    """
    if not weight:
        return logits
    votes = []
    for expert, own in zip(experts, features.split([e.width for e in experts], 1), strict=True):
        vote = expert.own_logits_from(own).log_softmax(1)
        votes.append(functional.pad(vote, (0, logits.shape[1] - vote.shape[1]), value=-torch.inf))
    best = torch.stack(votes).amax(0)
    return logits + weight * best.clamp(min=_HARSHEST_VOTE).where(best > -torch.inf, 0)
