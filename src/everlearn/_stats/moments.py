"""Each class's count and mean, and one scatter matrix for all, kept exactly as rows go by."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


class ClassMoments(NamedTuple):
    """Every method gives new moments, and unless it says otherwise leaves these as they are."""

    counts: Tensor
    means: Tensor
    scatter: Tensor
    """The sum of the outer products of each row less its class's mean."""

    @classmethod
    def empty(cls, width: int) -> Self:
        scatter = torch.zeros(width, width, dtype=torch.float32, device="cpu")
        return cls(scatter[0, :0].long(), scatter[:0], scatter)

    def with_room(self, classes: int) -> "ClassMoments":
        if (extra := classes - len(self.counts)) <= 0:
            return self
        counts = functional.pad(self.counts, (0, extra))
        return ClassMoments(counts, functional.pad(self.means, (0, 0, 0, extra)), self.scatter)

    def including(self, rows: Tensor, targets: Tensor, *, reuse: bool = False) -> "ClassMoments":
        """`reuse` overwrites this scatter, since copying it takes longer than adding to it."""
        if not len(rows):
            return self
        counts, means, scatter = self.with_room(int(targets.max()) + 1)
        # From a mean of 0, the scatter of identical rows is all rounding, and can be negative.
        classes, firsts = map(torch.from_numpy, np.unique(targets.numpy(), return_index=True))
        new = counts[classes] == 0
        means = means.index_put((classes[new],), rows[firsts[new]])
        return _welford(ClassMoments(counts, means, scatter), rows, targets, 1, reuse=reuse)

    def excluding(self, rows: Tensor, targets: Tensor) -> "ClassMoments":
        """Without rows that were included."""
        counts, means, scatter = _welford(self, rows, targets, -1)
        if counts.sum() == counts.count_nonzero():  # whatever is left is rounding
            scatter = torch.zeros_like(scatter)
        return ClassMoments(counts, means * (counts > 0)[:, None], scatter)

    def keeping(self, kept: Tensor) -> "ClassMoments":
        """Without the means of the classes that are not `kept`. The scatter keeps their share."""
        return ClassMoments(self.counts * kept, self.means * kept[:, None], self.scatter)

    def merging(self, kept: int, merged: int) -> "ClassMoments":
        """As if every row of `merged` had been of `kept`."""
        counts, means, scatter = self.with_room(max(kept, merged) + 1)
        counts, means, gap = counts.clone(), means.clone(), means[merged] - means[kept]
        share = counts[merged] / (counts[kept] + counts[merged]).clamp(min=1)
        scatter = scatter + counts[kept] * share * gap.outer(gap)
        means[kept] += share * gap
        counts[kept] += counts[merged]
        counts[merged], means[merged] = 0, 0
        return ClassMoments(counts, means, scatter)


def _welford(
    moments: ClassMoments, rows: Tensor, targets: Tensor, sign: int, *, reuse: bool = False
) -> ClassMoments:
    """Welford's update, for many rows at once. A `sign` of -1 takes them out."""
    counts = moments.counts + sign * torch.bincount(targets, minlength=len(moments.counts))
    gaps = rows - moments.means[targets]
    steps = gaps / counts[targets, None].clamp(min=1)
    means = moments.means.index_add(0, targets, steps, alpha=sign)
    # A class that empties keeps its last mean here, which is what its rows were scattered about.
    out = moments.scatter if reuse else None
    scatter = torch.addmm(moments.scatter, gaps.T, rows - means[targets], alpha=sign, out=out)
    return ClassMoments(counts, means, scatter)
