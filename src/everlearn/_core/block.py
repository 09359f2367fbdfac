"""A run of consecutive images of a stream."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Images = NDArray[np.uint8]
"""Bytes of shape (N, H, W, C)."""

Indices = NDArray[np.int64]

State = dict[str, Any]
"""A tree of arrays and JSON values, as the model file stores it."""


@dataclass(frozen=True)
class Block:
    """Images at the working size and their class numbers, which are 0 when there are no labels."""

    images: Images
    targets: Indices

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice) -> "Block":
        return Block(self.images[rows], self.targets[rows])

    def split(self, size: int) -> Iterator["Block"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def state(self) -> State:
        return {"images": self.images, "targets": self.targets}


def join(blocks: Iterable[Block]) -> Block:
    """One block that shares no memory with its parts."""
    parts = list(blocks)
    return Block(
        np.concatenate([part.images for part in parts]),
        np.concatenate([part.targets for part in parts]),
    )
