"""Free energy, and the mixing distribution q(z|x) over experts that exist and that do not yet."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def free_energy(logits: Tensor, temperature: float) -> Tensor:
    """psi(x) = -T log sum_c exp(l(x, c) / T). Low is familiar."""
    return -temperature * torch.logsumexp(logits / temperature, dim=-1)


def log_mixing(energies: Tensor, alpha: float, future: int = 1) -> Tensor:
    """log q(z = k | x) for the K experts with these `energies`, then for `future` more.

    The softmax is over the K negated energies and log alpha. Expert K + j gets 2^-j of alpha's
    share; the last column takes the rest of that tail too, so each row sums to 1.
    """
    shares = functional.pad(-energies, (0, 1), value=math.log(alpha)).log_softmax(-1)
    halvings = torch.arange(1, future + 1, device=energies.device).clamp(max=future - 1)
    return torch.cat([shares[..., :-1], shares[..., -1:] - math.log(2) * halvings], dim=-1)


def mix(logits: Sequence[Tensor], energies: Tensor, alpha: float) -> Tensor:
    """sum_k q(z = k | x) p_k(y | x), over the experts that exist."""
    shares = log_mixing(energies, alpha)[:, :-1].softmax(1)
    classes = max(own.shape[1] for own in logits)
    votes = [functional.pad(own.softmax(1), (0, classes - own.shape[1])) for own in logits]
    return torch.einsum("nk,knc->nc", shares, torch.stack(votes))
