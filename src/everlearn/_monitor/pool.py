"""The latest arrivals, which groups are found among and alarms take their pictures from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Block, Indices, State, join
from everlearn._monitor.space import Points


@dataclass(frozen=True)
class Arrivals:
    block: Block
    positions: Indices
    packed_points: NDArray[np.int16]
    observed: NDArray[np.bool_]
    """False for the frames of a clip that only repeat another."""
    cameras: NDArray[np.uint8]
    """Their numbers, in the order in which they first came."""

    def __len__(self) -> int:
        return len(self.block)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | Indices) -> "Arrivals":
        return Arrivals(*(part[rows] for part in vars(self).values()))

    @property
    def points(self) -> Points:
        return self.packed_points.astype(np.float32)

    def state(self) -> State:
        return {**vars(self), "block": self.block.state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        cameras = state.get("cameras", np.zeros(len(state["positions"]), np.uint8))
        return cls(**{**state, "block": Block.from_state(state["block"]), "cameras": cameras})


class Pool:
    """Adding to it copies nothing that it already holds."""

    def __init__(self, arrivals: Arrivals) -> None:
        self._parts = [arrivals]
        self._count = len(arrivals)

    def __len__(self) -> int:
        return self._count

    def add(self, arrivals: Arrivals) -> None:
        self._parts.append(_joined([arrivals]))  # a copy: the pixels may be the caller's own
        self._count += len(arrivals)

    def all(self) -> Arrivals:
        if len(self._parts) > 1:
            self._parts = [_joined(self._parts)]
        return self._parts[0]


def _joined(parts: list[Arrivals]) -> Arrivals:
    parts = [part for part in parts if len(part)] or parts
    blocks, *arrays = zip(*(vars(part).values() for part in parts), strict=True)
    return Arrivals(join(blocks), *map(np.concatenate, arrays))
