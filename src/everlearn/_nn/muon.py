"""Muon (Jordan et al., 2024) for convolution kernels; PyTorch's own takes only matrices."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 3


class Muon(torch.optim.Optimizer):
    """Steps along the momentum with all its singular values brought near 1."""

    def __init__(self, kernels: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"]:
                state = self.state[kernel]
                if not state:
                    state["momentum"] = torch.zeros_like(kernel)
                momentum = state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
                ahead = kernel.grad.lerp_(momentum, _MOMENTUM).permute(0, 2, 3, 1)
                direction = orthogonalise(ahead.flatten(1)).view(ahead.shape).permute(0, 3, 1, 2)
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(direction, alpha=group["lr"])


def orthogonalise(matrix: Tensor) -> Tensor:
    """A few Newton-Schulz iterations towards the nearest semi-orthogonal matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T.contiguous()
    a, b, c = _POLYNOMIAL
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
