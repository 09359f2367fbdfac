"""What CUDOS keeps on a front end's features, from which it cannot draw: some real images."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from everlearn._core.block import Block, Indices, State
from everlearn._data.decode import ImageSpec
from everlearn._training.memory.reservoir import Reservoir

_CAPACITY = 2000


class Gallery:
    """Features and thumbnails, with equal room for each context. The targets are the contexts."""

    def __init__(self, shape: ImageSpec, columns: int) -> None:
        cpu = torch.device("cpu")
        self._kept = Reservoir(_CAPACITY, shape.side, shape.channels, cpu, columns)

    def offer(self, block: Block, context: int, rng: np.random.Generator) -> None:
        block = replace(block, targets=np.full(len(block), context))
        self._kept.offer(block, torch.tensor(block.inputs, device="cpu"), block.targets, rng)

    def draw(self, context: int, count: int, rng: np.random.Generator) -> Block:
        slots = rng.permutation(self._kept.slots(context))[:count]
        return self.block()[slots.astype(np.int64)]

    def draw_others(self, context: int, count: int, rng: np.random.Generator) -> Block:
        kept = self.block()
        return kept[rng.permutation(np.flatnonzero(kept.targets != context))[:count]]

    def block(self) -> Block:
        return self._kept.block()

    def state(self) -> State:
        return self._kept.state()

    def restore(self, state: State) -> None:
        self._kept.restore(state)


def nearest(codes: Tensor, among: Tensor, shunned: Tensor | None = None) -> Tensor:
    """For each code, a row of `among`. Pairs that are `shunned` count only if all are."""
    distances = torch.cdist(codes, among, compute_mode="donot_use_mm_for_euclid_dist")
    return (distances if shunned is None else distances + shunned * distances.max()).argmin(1)


def matched(codes: Tensor, among: Tensor) -> Indices:
    """Like `nearest`, but no row is taken twice until all have been."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    distances = torch.cdist(codes, among).repeat(1, -(-len(codes) // len(among)))
    return np.asarray(linear_sum_assignment(distances.numpy(force=True))[1] % len(among))
