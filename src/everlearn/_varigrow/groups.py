"""The generative memory's labels: one group for each class in each context."""

import hashlib

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from everlearn._core.block import Block, Indices, State
from everlearn._nn.devices import upload
from everlearn._varigrow.spaces import GroupMoments

_FULL_SHARE = 32  # images; a few strays must not be replayed as often as a whole class
_LEAST_VARIANCE = 1e-6


class Groups:
    """Each group's exact mean and spread, which no later learning can wear away."""

    def __init__(self, size: int, device: torch.device) -> None:
        self._keys: list[tuple[int, int]] = []  # context and target; merged classes share theirs
        self._numbers: dict[tuple[int, int], int] = {}
        self.counts: Indices = np.zeros(0, np.int64)
        self._lone: dict[int, str] = {}  # groups of one image, or of copies of it, and its digest
        self._centres = torch.zeros(0, size, dtype=torch.float32, device=device)
        self._squares = self._centres.new_zeros(0, 1)

    @property
    def targets(self) -> Indices:
        return np.array([target for _, target in self._keys], np.int64)

    def number(self, context: int, target: int) -> int | None:
        return self._numbers.get((context, target))

    def add(self, batch: Block, rows: Tensor, context: int) -> Indices:
        """Returns the group of each row."""
        keys = [(context, target) for target in batch.targets.tolist()]
        for key in keys:
            if key not in self._numbers:
                self._numbers[key] = len(self._keys)
                self._keys.append(key)
        groups = np.array([self._numbers[key] for key in keys], np.int64)
        if extra := len(self._keys) - len(self.counts):
            self.counts = np.pad(self.counts, (0, extra))
            self._centres = functional.pad(self._centres, (0, 0, 0, extra))
            self._squares = functional.pad(self._squares, (0, 0, 0, extra))
        for group, content in zip(groups.tolist(), batch.inputs, strict=True):
            if not self.counts[group]:
                self._lone[group] = _digest(content)
            elif group in self._lone and self._lone[group] != _digest(content):
                del self._lone[group]
            self.counts[group] += 1

        index, counts = upload(groups, rows.device), upload(self.counts[groups, None], rows.device)
        gaps = rows - self._centres[index]  # Welford's update
        self._centres.index_add_(0, index, gaps / counts)
        squares = (gaps * (rows - self._centres[index])).mean(1, keepdim=True)
        self._squares.index_add_(0, index, squares)
        return groups

    def home(self, groups: Indices) -> GroupMoments:
        device = self._centres.device
        index, counts = upload(groups, device), upload(self.counts[groups, None], device)
        variance = (self._squares[index] / counts).clamp(min=_LEAST_VARIANCE)
        return GroupMoments(self._centres[index], variance.sqrt())

    def pick(self, count: int, rng: np.random.Generator, among: Indices | None = None) -> Indices:
        """Groups with equal chances, except the very small. Empty if there is none to pick."""
        among = np.arange(len(self.counts)) if among is None else among
        weights = np.minimum(self.counts[among], _FULL_SHARE)
        return rng.choice(among, count, p=weights / weights.sum()) if weights.any() else among[:0]

    def forget_lone(self) -> list[tuple[int, int]]:
        """Empty the groups whose mean is a training image. Returns their contexts and targets."""
        lone = sorted(self._lone)
        self.empty(lone)
        return [self._keys[group] for group in lone]

    def empty(self, groups: list[int]) -> None:
        self._lone = {group: digest for group, digest in self._lone.items() if group not in groups}
        for values in (self.counts, self._centres, self._squares):
            values[groups] = 0

    def relabel(self, old: int, new: int) -> None:
        self._name([(context, new if target == old else target) for context, target in self._keys])

    def _name(self, keys: list[tuple[int, int]]) -> None:
        self._keys, self._numbers = keys, {key: group for group, key in enumerate(keys)}

    def state(self) -> State:
        return {
            "keys": [*map(list, self._keys)],
            "counts": self.counts,
            "lone": [*map(list, self._lone.items())],
            "centres": self._centres,
            "squares": self._squares,
        }

    def restore(self, state: State) -> None:
        self._name([(context, target) for context, target in state["keys"]])
        self.counts, self._lone = np.array(state["counts"]), dict(state["lone"])
        self._centres, self._squares = (
            upload(state[name], self._centres.device) for name in ("centres", "squares")
        )


def _digest(content: np.ndarray) -> str:
    return hashlib.sha256(content.tobytes()).hexdigest()
