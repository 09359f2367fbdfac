"""The joint head: one score for each class, from fixed features and from the experts'."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from everlearn._core.block import Inputs
from everlearn._stats.class_statistics import widened
from everlearn._stats.discriminant import Discriminant
from everlearn._varigrow.expert import Expert


class ExpertFeatures(NamedTuple):
    """The experts, as a head that is being fitted sees them."""

    experts: Sequence[Expert]
    classes: int
    features: Callable[[Inputs], Tensor]
    """All the experts' features side by side, on the CPU, for any number of rows."""
    finite: Callable[[Tensor], Tensor]
    """Passes its argument on, unless that shows the weights to have blown up."""


class JointHead(NamedTuple):
    on_experts: Discriminant | None
    on_rows: Discriminant | None = None
    units: Tensor | None = None

    def logits(self, rows: Tensor | None, of_experts: Tensor) -> Tensor:
        parts = [self.on_experts.logits(of_experts)] if self.on_experts else []
        if self.on_rows and rows is not None and self.units is not None:
            parts.append(self.on_rows.logits(widened(rows, self.units)))
        return sum(parts[1:], parts[0])
