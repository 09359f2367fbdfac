"""The joint head: one score for each class, from fixed features and from the experts'."""

from typing import NamedTuple

import torch
from torch import Tensor

from everlearn._core.block import State
from everlearn._stats.class_statistics import widened
from everlearn._stats.discriminant import Discriminant
from everlearn._stats.novelty import NoveltyGauge
from everlearn._stats.tempering import Tempering
from everlearn._varigrow.opinions import among
from everlearn._varigrow.router import Router

_HARSHEST_OPINION = -12.0  # nats; a discriminant of few rows can be absurdly sure


class JointHead(NamedTuple):
    """With neither discriminant, the experts' own heads must answer."""

    on_rows: Discriminant | None = None
    units: Tensor | None = None
    on_experts: Discriminant | None = None
    experts_weight: float = 0.0
    """Of their opinion, against `on_rows`. At 0 the two discriminants are simply added."""
    gauge: NoveltyGauge | None = None
    router: Router | None = None
    """For the mixture. It is not saved."""
    tempering: Tempering | None = None
    """On patch features, whose head is not saved."""

    def logits(self, rows: Tensor | None, of_experts: Tensor) -> Tensor | None:
        opinion = self.on_experts.logits(of_experts) if self.on_experts else None
        if not self.on_rows or rows is None or self.units is None:
            return opinion
        reads_units = len(self.on_rows.weight) > rows.shape[1]
        logits = self.on_rows.logits(widened(rows, self.units) if reads_units else rows)
        if opinion is None or not self.on_experts:
            return logits
        if not self.experts_weight:
            return logits + opinion
        opinion = opinion.log_softmax(1).clamp(min=_HARSHEST_OPINION)
        revised = (1 - self.experts_weight) * logits + self.experts_weight * opinion
        return among(self.on_experts.bias > -torch.inf, revised, logits)

    def with_room(self, classes: int) -> "JointHead":
        return self._replace(
            on_rows=self.on_rows and self.on_rows.with_room(classes),
            on_experts=self.on_experts and self.on_experts.with_room(classes),
        )

    def state(self) -> State:
        parts = {"on_rows": self.on_rows, "on_experts": self.on_experts, "gauge": self.gauge}
        return {**parts, "experts_weight": self.experts_weight}

    @classmethod
    def from_state(cls, state: State, units: Tensor) -> "JointHead":
        on_rows, on_experts, gauge = (
            [torch.as_tensor(values).clone() for values in state[name] or ()]
            for name in ("on_rows", "on_experts", "gauge")
        )
        return cls(
            Discriminant(*on_rows) if on_rows else None,
            units,
            Discriminant(*on_experts) if on_experts else None,
            state["experts_weight"],
            NoveltyGauge(*gauge) if gauge else None,
        )
