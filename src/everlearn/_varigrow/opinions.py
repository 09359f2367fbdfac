"""What the experts add to a head. Each knows only some classes, and must leave the rest alone."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

_HARSHEST_VOTE = -6.0  # nats; an expert that has barely met a class must not rule it out


def votes(experts_logits: Sequence[Tensor], voted_on: Tensor) -> Tensor:
    """For each class, the highest log probability that any expert gives it.

    Taking the highest keeps an expert from voting down a class that another context shows
    differently. A class that is not `voted_on`, being rare wherever it came, gets 0.
    """
    padded = [
        functional.pad(own.log_softmax(1), (0, len(voted_on) - own.shape[1]), value=-torch.inf)
        for own in experts_logits
    ]
    return torch.stack(padded).amax(0).clamp(min=_HARSHEST_VOTE).where(voted_on, 0)


def among(covered: Tensor, revised: Tensor, logits: Tensor) -> Tensor:
    """`revised` for the `covered` classes, which keep the probability that `logits` give them.

    So an opinion on some classes moves nothing to or from the others.
    """
    before, after = (x.where(covered, -torch.inf).logsumexp(1, True) for x in (logits, revised))
    return (revised + before - after).where(covered, logits)
