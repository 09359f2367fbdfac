"""A run of consecutive images of a stream."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Images = NDArray[np.uint8]
"""Bytes of shape (N, H, W, C)."""

Features = NDArray[np.float32]
"""A pretrained backbone's output, (N, width)."""

Inputs = NDArray[Any]
"""What a learner's own networks read: `Images` or `Features`."""

Indices = NDArray[np.int64]

State = dict[str, Any]
"""A tree of arrays and JSON values, as the model file stores it."""


@dataclass(frozen=True)
class Block:
    """Images at the working size and their class numbers, which are 0 when there are no labels.

    Behind a pretrained backbone a block carries features, and its images are only thumbnails.
    """

    images: Images
    targets: Indices
    features: Features | None = None

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | Indices) -> "Block":
        features = None if self.features is None else self.features[rows]
        return Block(self.images[rows], self.targets[rows], features)

    @property
    def inputs(self) -> Inputs:
        return self.images if self.features is None else self.features

    def split(self, size: int) -> Iterator["Block"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def state(self) -> State:
        return {name: array for name, array in vars(self).items() if array is not None}


def join(blocks: Iterable[Block]) -> Block:
    """One block that shares no memory with its parts."""
    parts = [block.state() for block in blocks]
    return Block(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
