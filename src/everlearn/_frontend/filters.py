"""What generative models from before format 4 have in place of a patch dictionary."""

import torch
from torch import Tensor
from torch.nn import functional

from everlearn._core.block import State
from everlearn._nn.pixels import thumbnails, to_unit

_KERNEL = 3
_CELLS = 7


class Filters:
    """Random filters, rectified and averaged over a coarse grid."""

    def __init__(self, state: State) -> None:
        self._kernels = torch.as_tensor(state["kernels"]).clone()
        self.width = len(self._kernels) * _CELLS**2

    def __call__(self, images: Tensor) -> Tensor:
        """(N, width) from bytes, (N, H, W, C)."""
        pixels = to_unit(thumbnails(images)) - 0.5
        maps = functional.conv2d(pixels, self._kernels, padding=_KERNEL // 2).relu_()
        cell = -(-maps.shape[2] // _CELLS)
        if spare := cell * _CELLS - maps.shape[2]:
            maps = functional.pad(maps, (0, spare, 0, spare))
        pooled = functional.avg_pool2d(maps, cell)
        return (pooled.flatten(1) + 1e-3).sqrt()  # the roots are closer to Gaussian

    def state(self) -> State:
        return {"kernels": self._kernels}
