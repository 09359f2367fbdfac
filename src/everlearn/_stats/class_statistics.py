"""What a classifier knows of every image that it has seen, and not just of the stored ones.

A front end's features never change, so their class means and shared covariance can be kept exactly
as the stream goes by (as in streaming LDA: Hayes and Kanan, 2020). Fixed random units on top of
them let a linear head draw curved boundaries (as in RanPAC: McDonnell et al., 2023).
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from everlearn._core.block import Block, Indices, State
from everlearn._stats.ledger import Ledger
from everlearn._stats.moments import ClassMoments

_UNITS_PER_FEATURE = 4
_MOST_COLUMNS = 2048  # of features and units together; the covariance grows as its square


class ClassStatistics:
    """Blocks must have `rows`. An image counts once under each label, however often it comes."""

    def __init__(
        self, width: int, remembered: int, rng: np.random.Generator, *, widen: bool = True
    ) -> None:
        """It knows the latest `remembered` images again. `widen` adds the random units."""
        units = max(0, min(_UNITS_PER_FEATURE * width, _MOST_COLUMNS - width)) if widen else 0
        self.width = width
        self.units = torch.from_numpy(rng.normal(0, width**-0.5, (width, units))).float()
        self.moments = ClassMoments.empty(width + units)
        self.ledger = Ledger(remembered)

    def columns(self, block: Block) -> tuple[Tensor, Tensor]:
        """The rows that the moments are of, and their targets."""
        rows = torch.tensor(block.rows, device="cpu")
        return widened(rows, self.units), torch.tensor(block.targets, device="cpu")

    def unseen(self, block: Block) -> Block:
        return block[~self.ledger.holds(block)].distinct()

    def add(self, block: Block) -> None:
        block = self.unseen(block)
        self.moments = self.moments.including(*self.columns(block), reuse=True)
        self.ledger.add(block)

    def remove(self, block: Block) -> None:
        """Take out distinct images that were added."""
        self.moments = self.moments.excluding(*self.columns(block))
        self.ledger.remove(block)

    def remove_classes(self, targets: Indices) -> None:
        kept = ~np.isin(np.arange(len(self.moments.counts)), targets)
        self.moments = self.moments.keeping(torch.from_numpy(kept))
        self.ledger.remove_classes(targets)

    def merge_classes(self, kept: int, merged: int) -> None:
        self.moments = self.moments.merging(kept, merged)
        self.ledger.merge_classes(kept, merged)

    def knows_well(self, targets: Indices) -> NDArray[np.bool_]:
        """False for a class with under half the rows of a typical one, as when it is new."""
        counts = self.moments.counts.numpy()
        least = np.median(counts[counts > 0]) / 2 if counts.any() else 1
        return np.isin(targets, np.flatnonzero(counts >= least))

    def state(self) -> State:
        # NumPy does not promise the same random numbers from version to version.
        return {"units": self.units, "ledger": self.ledger.state(), **self.moments._asdict()}

    def restore(self, state: State) -> None:
        self.units = torch.as_tensor(state["units"]).clone()
        saved = (torch.as_tensor(state[name]).clone() for name in ClassMoments._fields)
        self.moments = ClassMoments(*saved)
        if "ledger" in state:  # from format 4 on
            self.ledger.restore(state["ledger"])


def widened(rows: Tensor, units: Tensor) -> Tensor:
    return torch.cat([rows, (rows @ units).relu()], dim=1) if units.shape[1] else rows
