"""`replay="stored"`: a sample of the stream itself."""

import numpy as np
import torch
from torch import Tensor

from everlearn._core.block import Block, Images, Indices, State
from everlearn._core.seeds import generator
from everlearn._data.decode import ImageSpec
from everlearn._memory.herding import HerdedReservoir
from everlearn._memory.reservoir import Reservoir
from everlearn._nn.devices import upload
from everlearn._nn.pixels import to_maps
from everlearn._stats.class_statistics import ClassStatistics
from everlearn._stats.discriminant import Discriminant, fit_discriminant
from everlearn._varigrow.expert import Expert
from everlearn._varigrow.feature_cache import FeatureCache
from everlearn._varigrow.memory import ExpertFeatures
from everlearn._varigrow.settings import VariGrowSettings

_GROUPS_PER_CONTEXT = 2**32
_EXPERTS_WEIGHT = (
    0.1  # they are fitted to few rows, which they also trained on; more costs accuracy
)


class StoredMemory:
    """Behind a backbone that gives `features` numbers, it also keeps their class statistics."""

    def __init__(
        self,
        settings: VariGrowSettings,
        shape: ImageSpec,
        features: int,
        widest_expert: int,
        device: torch.device,
    ) -> None:
        size, self._device = settings.memory_size, device
        self._has_room = size > 0
        # Herding sharpens the class means, which behind a backbone are exact already.
        herds = settings.herding and self._has_room and not features
        self._herd = (
            HerdedReservoir(size, shape.side, shape.channels, device, widest_expert)
            if herds
            else None
        )
        self.reservoir = (
            Reservoir(size, shape.side, shape.channels, device, features)
            if self._herd is None
            else self._herd
        )
        self.cache = FeatureCache(self.reservoir)
        rng = generator(settings.seed, "units")
        self._statistics = ClassStatistics(features, rng) if features else None

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Indices]:
        return self.reservoir.draw(count, rng)

    def learn(self, batch: Block, resident: Tensor, context: int, rng: np.random.Generator) -> None:
        pass

    def keep(
        self, block: Block, context: int, frozen_expert: Expert | None, rng: np.random.Generator
    ) -> None:
        if self._statistics:
            self._statistics.add(block[self.reservoir.lacks(block)])
        resident = upload(block.inputs, self._device)
        groups = context * _GROUPS_PER_CONTEXT + block.targets
        if self._herd is None or frozen_expert is None:
            self.reservoir.offer(block, resident, groups, rng)
        else:
            descriptions = frozen_expert.features(to_maps(resident))
            self._herd.offer_described(block, resident, groups, descriptions, rng)

    def enter(self, context: int, frozen_expert: Expert) -> None:
        """The images to come will be described by `guide`, so their stored rivals must be too."""
        if (herd := self._herd) is None:
            return
        stale = [
            group
            for group in herd.groups
            if group // _GROUPS_PER_CONTEXT == context or not herd.describes(group)
        ]
        if stale:
            herd.describe(stale, self.cache.features(frozen_expert))

    def slots_of(self, context: int) -> list[int]:
        groups = (g for g in self.reservoir.groups if g // _GROUPS_PER_CONTEXT == context)
        return [slot for group in groups for slot in self.reservoir.slots(group)]

    def expert_changed(self, expert: Expert) -> None:
        self.cache.forget(expert)

    def flush(self) -> None:
        pass

    def fit_head(self, panel: ExpertFeatures, unlearned: Block) -> Discriminant | None:
        on_experts = self._fit_on_experts(panel, unlearned)
        if not self._statistics:
            return on_experts
        head = self._statistics.fit(self.reservoir, unlearned[self.reservoir.lacks(unlearned)])
        return head.beside(on_experts, _EXPERTS_WEIGHT) if on_experts else head.padded(panel.width)

    def _fit_on_experts(self, panel: ExpertFeatures, unlearned: Block) -> Discriminant | None:
        """None when the memory is too small to speak for every class."""
        targets = np.concatenate([self.reservoir.targets, unlearned.targets])
        if len(np.unique(targets)) < panel.classes or not self._has_room:
            return None
        stored = torch.cat([self.cache.features(expert) for expert in panel.experts], dim=1)
        features = torch.cat([stored, panel.features(unlearned.inputs)])
        return fit_discriminant(panel.finite(features), torch.from_numpy(targets), panel.classes)

    def columns(self, inputs: Tensor, of_experts: Tensor) -> Tensor:
        if not self._statistics:
            return of_experts
        return torch.cat([self._statistics.expand(inputs), of_experts], dim=1)

    def pictures(self, context: int, target: int, count: int) -> Images:
        slots = self.reservoir.slots(context * _GROUPS_PER_CONTEXT + target)[:count]
        return self.reservoir.images[slots].numpy(force=True)

    def state(self) -> State:
        statistics = {"statistics": self._statistics.state()} if self._statistics else {}
        return {**statistics, "memory": self.reservoir.state()}

    def restore(self, state: State) -> None:
        if self._statistics:
            self._statistics.restore(state["statistics"])
        self.reservoir.restore(state["memory"])
