"""Features of an image that never change, for class statistics where there is no backbone."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from everlearn._core.block import State
from everlearn._nn.pixels import thumbnails, to_unit

_FILTERS, _MOST_FILTERS = 24, 40
_KERNEL = 3
_CELLS = 7


class Filters:
    """Random filters, rectified and averaged over a coarse grid."""

    def __init__(self, channels: int, scale: float, rng: np.random.Generator) -> None:
        count = min(max(4, round(scale * _FILTERS)), _MOST_FILTERS)
        kernels = rng.normal(size=(count, channels, _KERNEL, _KERNEL))
        # Most filters see edges alone; one in four also sees brightness and colour.
        kernels[count // 4 :] -= kernels[count // 4 :].mean((2, 3), keepdims=True)
        self._kernels = torch.from_numpy(kernels / (_KERNEL * channels**0.5)).float()
        self.width = count * _CELLS**2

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
        # NumPy does not promise the same random numbers from version to version.
        return {"kernels": self._kernels}

    def restore(self, state: State) -> None:
        self._kernels = torch.as_tensor(state["kernels"]).clone()
