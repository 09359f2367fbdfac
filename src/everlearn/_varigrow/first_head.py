"""How the joint head is fitted."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from everlearn._core.block import Block, State
from everlearn._core.seeds import generator
from everlearn._frontend.base import FrontEnd
from everlearn._stats.class_statistics import ClassStatistics
from everlearn._stats.discriminant import Discriminant, fit_discriminant
from everlearn._stats.prequential import PrequentialCalibrator
from everlearn._varigrow.generative_memory import GenerativeMemory
from everlearn._varigrow.head import ExpertFeatures, JointHead
from everlearn._varigrow.settings import VariGrowSettings
from everlearn._varigrow.stored_memory import StoredMemory

_EXPERTS_WEIGHT = 0.1
_FILTER_SHRINKAGE = 0.01  # neighbouring filters are so alike that the usual one hides much
_DRAWN_AT_ONCE = 256


class FirstHead:
    def __init__(
        self,
        settings: VariGrowSettings,
        front_end: FrontEnd,
        memory: StoredMemory | GenerativeMemory,
    ) -> None:
        self._settings, self._front_end, self._memory = settings, front_end, memory
        drawn, rng = isinstance(memory, GenerativeMemory), generator(settings.seed, "units")
        self.statistics = self._checks = None
        if width := front_end.row_width:
            widen = bool(front_end.width)
            self.statistics = ClassStatistics(width, rng, widen=widen, copies=drawn)
            if drawn:
                shrinkage = None if widen else _FILTER_SHRINKAGE
                self._checks = PrequentialCalibrator(self.statistics, shrinkage)

    def add(self, block: Block) -> None:
        if not self.statistics:
            return
        if isinstance(self._memory, StoredMemory):
            self.statistics.add(block[self._memory.reservoir.lacks(block)])
        elif self._checks:
            for batch in block.split(self._settings.batch_size):
                self._checks.check(batch)
                self.statistics.add(batch)

    def fit(self, panel: ExpertFeatures, unlearned: Block) -> JointHead | None:
        memory, statistics = self._memory, self.statistics
        if isinstance(memory, StoredMemory):
            on_experts = self._on_stored(memory, panel, unlearned)
            if not statistics:
                return on_experts and JointHead(on_experts)
            stored = self._front_end.complete(memory.reservoir.block())
            head = statistics.fit(stored, unlearned[memory.reservoir.lacks(unlearned)])
        else:
            if not (statistics and self._checks and (len(unlearned) or memory.groups.counts.any())):
                return None
            head = self._checks.best(unlearned)
            on_experts = self._on_drawn(panel, unlearned, JointHead(None, head, statistics.units))
        if not on_experts:
            return JointHead(None, head, statistics.units)
        weight = _EXPERTS_WEIGHT
        return JointHead(on_experts.scaled(weight), head.scaled(1 - weight), statistics.units)

    def _on_stored(
        self, memory: StoredMemory, panel: ExpertFeatures, unlearned: Block
    ) -> Discriminant | None:
        """None when the memory is too small to speak for every class."""
        targets = np.concatenate([memory.reservoir.targets, unlearned.targets])
        if len(np.unique(targets)) < panel.classes or not self._settings.memory_size:
            return None
        stored = torch.cat([memory.cache.features(expert) for expert in panel.experts], dim=1)
        features = torch.cat([stored, panel.features(unlearned.inputs)])
        return fit_discriminant(panel.finite(features), torch.from_numpy(targets), panel.classes)

    def _on_drawn(
        self, panel: ExpertFeatures, unlearned: Block, head: JointHead
    ) -> Discriminant | None:
        """None when `memory_size` draws leave out a class that `head` knows."""
        assert head.on_rows
        rng, wanted = generator(self._settings.seed, "head"), self._settings.memory_size
        sizes = [min(wanted - start, _DRAWN_AT_ONCE) for start in range(0, wanted, _DRAWN_AT_ONCE)]
        drawn = [self._memory.draw(size, rng) for size in sizes]
        inputs = np.concatenate([*(rows.numpy(force=True) for rows, _ in drawn), unlearned.inputs])
        targets = torch.from_numpy(np.concatenate([*(own for _, own in drawn), unlearned.targets]))
        known = head.on_rows.bias.isfinite()
        if len(targets.unique()) < known.sum() or not wanted:
            return None
        features = panel.finite(panel.features(inputs))
        on_experts = fit_discriminant(features, targets, len(known))
        # Draws are so easy that they make it overconfident, so it takes the scale of `head`.
        some = slice(_DRAWN_AT_ONCE)
        rows = torch.from_numpy(inputs[some])
        if not self._front_end.width:
            rows = cast(Tensor, self._front_end.trace(rows).rows)
        usual = _contrast(head.logits(rows, rows)[:, known])
        return on_experts.scaled(usual / _contrast(on_experts.logits(features[some])[:, known]))

    def state(self) -> State:
        parts = {"statistics": self.statistics, "checks": self._checks}
        return {name: part.state() for name, part in parts.items() if part}

    def restore(self, state: State) -> None:
        if self.statistics:
            self.statistics.restore(state["statistics"])
        if self._checks:
            self._checks.restore(state["checks"])


def _contrast(logits: Tensor) -> float:
    return float(logits.std(1, correction=0).mean()) + 1e-12
