"""The front end that needs no download: responses to a dictionary of small patches."""

from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from everlearn._core.block import Block, State
from everlearn._data.decode import ImageSpec
from everlearn._frontend.base import PixelFrontEnd, Views
from everlearn._nn.devices import full_precision


class FilterBank(Protocol):
    width: int

    def __call__(self, images: Tensor) -> Tensor: ...

    def state(self) -> State: ...


class PatchFrontEnd(PixelFrontEnd):
    """With `beside_pixels`, networks go on reading pixels, and the features are `Block.patches`."""

    def __init__(self, spec: ImageSpec, bank: FilterBank, *, beside_pixels: bool) -> None:
        super().__init__(spec)
        self._bank = bank
        self.width = 0 if beside_pixels else bank.width

    @property
    def row_width(self) -> int:
        return self._bank.width

    def complete(self, block: Block) -> Block:
        if block.rows is not None:
            return block
        rows = np.zeros((0, self.row_width), np.float32)
        if len(block):
            with torch.no_grad(), full_precision():
                rows = self._bank(torch.from_numpy(block.images.copy())).numpy()
        return replace(block, features=rows) if self.width else replace(block, patches=rows)

    def state(self) -> State:
        return self._bank.state()

    def trace(self, batch: Tensor) -> Views:
        rows = self._bank(batch)
        return Views(batch, rows if self.width else batch, rows)
