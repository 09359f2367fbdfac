"""The joint head's share that rests on every image seen, not just on the stored ones.

A frozen backbone's features never change, so their class means and shared covariance can be kept
exactly as the stream goes by (as in streaming LDA: Hayes and Kanan, 2020). Fixed random units on
top of them let a linear head draw curved boundaries (as in RanPAC: McDonnell et al., 2023). With
few images the units only add noise, so held-out rows decide whether the head reads them. They also
decide between the nearest class mean and the one at the least angle, which suits classes of unequal
spread but cannot tell apart classes that lie in a line.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from everlearn._core.block import Block, Indices, State
from everlearn._stats.discriminant import (
    Discriminant,
    calibrate,
    rows_to_hold_out,
    solve,
)

_UNITS_PER_FEATURE = 4
_MOST_COLUMNS = 2048  # of features and units together; the covariance grows as its square


class HeadVariant(NamedTuple):
    """One way to make a discriminant of the statistics."""

    columns: int
    by_angle: bool = False


class ClassMoments(NamedTuple):
    counts: Tensor
    means: Tensor
    scatter: Tensor
    """The sum of the outer products of each row less its class's mean."""

    def including(self, rows: Tensor, targets: Tensor, sign: int = 1) -> "ClassMoments":
        """Welford's update, for many rows at once. A `sign` of -1 takes them out again."""
        arrivals = torch.bincount(targets, minlength=len(self.counts))
        extra = len(arrivals) - len(self.counts)
        counts = functional.pad(self.counts, (0, extra)) + sign * arrivals
        means = functional.pad(self.means, (0, 0, 0, extra))
        gaps = rows - means[targets]
        means = means.index_add(0, targets, gaps / counts[targets, None].clamp(min=1), alpha=sign)
        scatter = torch.addmm(self.scatter, gaps.T, rows - means[targets], alpha=sign)
        return ClassMoments(counts, means, scatter)

    def anchored(self, rows: Tensor, targets: Tensor) -> "ClassMoments":
        """The same moments, with the mean of each empty class moved to its first row.

        From a mean of 0, the scatter of identical rows is all rounding error, and can be negative.
        """
        classes, firsts = map(torch.from_numpy, np.unique(targets.numpy(), return_index=True))
        extra = len(torch.bincount(targets, minlength=len(self.counts))) - len(self.counts)
        counts = functional.pad(self.counts, (0, extra))
        means = functional.pad(self.means, (0, 0, 0, extra))
        empty = counts[classes] == 0
        return ClassMoments(
            counts, means.index_put((classes[empty],), rows[firsts[empty]]), self.scatter
        )

    def discriminant(self, form: HeadVariant, shrinkage: float | None = None) -> Discriminant:
        """One that gives no weight beyond the form's columns."""
        columns = form.columns
        shares, means = self.counts / self.counts.sum(), self.means[:, :columns]
        centre, covariance = shares @ means, self.scatter[:columns, :columns] / self.counts.sum()
        between = shares @ (means - centre).square()
        spread = (covariance.diagonal() + between).clamp(min=0).sqrt()
        spread = spread + 0.1 * spread.mean() + 1e-6
        covariance /= spread.outer(spread)
        head = solve((means - centre) / spread, covariance, self.counts, centre, spread, shrinkage)
        if form.by_angle:
            head = _by_angle(head, means, centre)
        return head.padded(len(self.scatter) - columns)


def _by_angle(head: Discriminant, means: Tensor, centre: Tensor) -> Discriminant:
    """The same head with every class mean moved to one distance from `centre`."""
    known = head.bias.isfinite()
    distances = ((means - centre).T * head.weight).sum(0).clamp(min=1e-12).sqrt()
    weight = head.weight * (distances[known].mean() / distances)
    return Discriminant(weight, (-centre @ weight).where(known, head.bias))


class ClassStatistics:
    def __init__(
        self, width: int, rng: np.random.Generator, *, widen: bool = True, copies: bool = False
    ) -> None:
        """`widen` adds the random units. `copies` says that the caller lets repeated rows in."""
        self._copies = copies
        units = max(0, min(_UNITS_PER_FEATURE * width, _MOST_COLUMNS - width)) if widen else 0
        self.choices = [HeadVariant(columns) for columns in sorted({width, width + units})]
        if widen:
            self.choices.append(HeadVariant(width + units, by_angle=True))
        self.units = torch.from_numpy(rng.normal(0, width**-0.5, (width, units))).float()
        scatter = self.units.new_zeros(width + units, width + units)
        self._moments = ClassMoments(scatter[0, :0].long(), scatter[:0], scatter)

    def expand(self, features: Tensor) -> Tensor:
        """The columns that the discriminant reads."""
        return widened(features, self.units)

    def add(self, block: Block) -> None:
        self._moments = self._including(block)

    def knows_well(self, targets: Indices) -> NDArray[np.bool_]:
        """False for a class with under half the rows of a typical one, as when it is new."""
        counts = self._moments.counts.numpy()
        least = np.median(counts[counts > 0]) / 2 if counts.any() else 1
        return np.isin(targets, np.flatnonzero(counts >= least))

    def keep_only(self, targets: Indices) -> None:
        """Forget the mean of every other class."""
        counts, means, scatter = self._moments
        kept = torch.from_numpy(np.isin(np.arange(len(counts)), targets))
        self._moments = ClassMoments(counts * kept, means.where(kept[:, None], 0), scatter)

    def discriminant(
        self, form: HeadVariant, unlearned: Block, shrinkage: float | None
    ) -> Discriminant:
        """As it comes, so far too sure of itself."""
        return self._including(unlearned).discriminant(form, shrinkage)

    def fit(self, memory: Block, unlearned: Block) -> Discriminant:
        """The rows of `memory` must all have been added: some are taken out again, to tune on."""
        features, targets = _tensors(unlearned)
        moments = self._including(unlearned)
        features = torch.cat([_tensors(memory)[0], features])
        targets = torch.cat([torch.from_numpy(memory.targets), targets])
        held_out = rows_to_hold_out(targets)
        rows, answers = self.expand(features[held_out]), targets[held_out]
        blind = moments.including(rows, answers, sign=-1)
        trials = {
            form: calibrate(blind.discriminant(form).logits(rows), answers) for form in self.choices
        }
        best = min(trials, key=lambda form: trials[form].loss)
        return moments.discriminant(best).scaled(trials[best].sharpness)

    def _including(self, block: Block) -> ClassMoments:
        features, targets = _tensors(block)
        rows = self.expand(features)
        moments = self._moments.anchored(rows, targets) if self._copies else self._moments
        return moments.including(rows, targets)

    def state(self) -> State:
        # NumPy does not promise the same random numbers from version to version.
        return {
            "units": self.units,
            "angles": self.choices[-1].by_angle,
            **self._moments._asdict(),
        }

    def restore(self, state: State) -> None:
        if not state.get("angles"):  # as in files of format 1
            self.choices = [form for form in self.choices if not form.by_angle]
        self.units = torch.as_tensor(state["units"]).clone()
        self._moments = ClassMoments(
            *(torch.as_tensor(state[n]).clone() for n in ClassMoments._fields)
        )


def _tensors(block: Block) -> tuple[Tensor, Tensor]:
    return torch.tensor(block.rows, device="cpu"), torch.tensor(block.targets, device="cpu")


def widened(rows: Tensor, units: Tensor) -> Tensor:
    return torch.cat([rows, (rows @ units).relu()], dim=1) if units.shape[1] else rows
