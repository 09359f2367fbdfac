"""`replay="generative"`: a memory that keeps no image. See `docs/no-stored-images.md`."""

import numpy as np
import torch
from torch import Tensor

from everlearn._core.block import Block, Images, Indices, State
from everlearn._core.seeds import generator
from everlearn._data.decode import ImageSpec
from everlearn._monitor.contexts.tracker import ContextTracker
from everlearn._stats.class_statistics import ClassStatistics
from everlearn._stats.discriminant import Discriminant, fit_discriminant
from everlearn._stats.prequential import PrequentialCalibrator
from everlearn._varigrow.expert import Expert
from everlearn._varigrow.filters import Filters
from everlearn._varigrow.generator import Generator
from everlearn._varigrow.memory import ExpertFeatures
from everlearn._varigrow.settings import VariGrowSettings
from everlearn._varigrow.spaces import FeatureRows, Pixels

_EXPERTS_WEIGHT = 0.1  # their head has seen only drawn rows; more costs accuracy
_FILTER_SHRINKAGE = 0.01  # neighbouring filters are so alike that the usual one hides much
_DRAWN_AT_ONCE = 256


class GenerativeMemory:
    """A generator for replay, and exact class statistics of features that never change.

    Those are the backbone's, if it gives any `features`, or else those of fixed filters.
    """

    def __init__(
        self,
        settings: VariGrowSettings,
        shape: ImageSpec,
        features: int,
        device: torch.device,
        tracker: ContextTracker,
    ) -> None:
        self._settings, self._shape, self._tracker = settings, shape, tracker
        space = FeatureRows(features) if features else Pixels(shape)
        self._generator = Generator(space, settings.width, settings.seed, device)
        rng = generator(settings.seed, "units")
        self._filters = None if features else Filters(shape.channels, settings.width, rng)
        width = self._filters.width if self._filters else features
        self._statistics = ClassStatistics(width, rng, widen=not self._filters, copies=True)
        self._checks = PrequentialCalibrator(
            self._statistics, _FILTER_SHRINKAGE if self._filters else None
        )

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Indices]:
        groups = self._generator.groups.pick(count, rng)
        return self._generator.draw(groups, rng), self._generator.groups.targets[groups]

    def learn(self, batch: Block, resident: Tensor, context: int, rng: np.random.Generator) -> None:
        self._generator.step(batch, resident, context, rng)
        described = self._described(batch)
        self._checks.check(described)
        self._statistics.add(described)

    def keep(
        self, block: Block, context: int, frozen_expert: Expert | None, rng: np.random.Generator
    ) -> None:
        pass

    def enter(self, context: int, frozen_expert: Expert) -> None:
        pass

    def expert_changed(self, expert: Expert) -> None:
        pass

    def flush(self) -> None:
        """Drop all that still speaks of one image, here and in the change test."""
        groups = self._generator.groups
        self._tracker.forget_images(groups.forget_lone())
        self._statistics.keep_only(groups.targets[groups.counts > 0])

    def fit_head(self, panel: ExpertFeatures, unlearned: Block) -> Discriminant | None:
        if not (len(unlearned) or self._generator.groups.counts.any()):
            return None
        head = self._checks.best(self._described(unlearned))
        on_experts = self._fit_on_experts(panel, unlearned, head)
        return head.beside(on_experts, _EXPERTS_WEIGHT) if on_experts else head.padded(panel.width)

    def _fit_on_experts(
        self, panel: ExpertFeatures, unlearned: Block, head: Discriminant
    ) -> Discriminant | None:
        """None when `memory_size` draws leave out a class that `head` knows."""
        rng, wanted = generator(self._settings.seed, "head"), self._settings.memory_size
        sizes = [min(wanted - start, _DRAWN_AT_ONCE) for start in range(0, wanted, _DRAWN_AT_ONCE)]
        drawn = [self.draw(size, rng) for size in sizes]
        inputs = np.concatenate([*(rows.numpy(force=True) for rows, _ in drawn), unlearned.inputs])
        targets = torch.from_numpy(np.concatenate([*(own for _, own in drawn), unlearned.targets]))
        known = head.bias.isfinite()
        if len(targets.unique()) < known.sum() or not wanted:
            return None
        features = panel.finite(panel.features(inputs))
        on_experts = fit_discriminant(features, targets, len(known))
        # Draws are so easy that they make it overconfident, so it takes the scale of `head`.
        some = slice(_DRAWN_AT_ONCE)
        usual = _contrast(head.logits(self._fixed(torch.from_numpy(inputs[some])))[:, known])
        return on_experts.scaled(usual / _contrast(on_experts.logits(features[some])[:, known]))

    def columns(self, inputs: Tensor, of_experts: Tensor) -> Tensor:
        return torch.cat([self._fixed(inputs), of_experts], dim=1)

    def _fixed(self, inputs: Tensor) -> Tensor:
        return self._statistics.expand(self._filters(inputs) if self._filters else inputs)

    def _described(self, block: Block) -> Block:
        """With the features that the statistics are of."""
        if not self._filters:
            return block
        features = self._filters(torch.tensor(block.images, device="cpu"))
        return Block(block.images, block.targets, features.numpy())

    def pictures(self, context: int, target: int, count: int) -> Images:
        groups, (side, _, channels) = self._generator.groups, self._shape.shape
        group = groups.numbers.get((context, target))
        if group is None or not groups.counts[group] or not self._filters:
            return np.empty((0, side, side, channels), np.uint8)
        rng = generator(self._settings.seed, "pictures", group)
        return self._generator.draw(np.full(count, group), rng, noisy=False).numpy(force=True)

    def state(self) -> State:
        return {name: part.state() for name, part in self._parts().items()}

    def restore(self, state: State) -> None:
        for name, part in self._parts().items():
            part.restore(state[name])

    def _parts(self) -> dict[str, Generator | ClassStatistics | PrequentialCalibrator | Filters]:
        return {
            "generator": self._generator,
            "statistics": self._statistics,
            "checks": self._checks,
            **({"filters": self._filters} if self._filters else {}),
        }


def _contrast(logits: Tensor) -> float:
    return float(logits.std(1, correction=0).mean()) + 1e-12
