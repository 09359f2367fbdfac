"""What a pretrained backbone adds to VariGrow."""

import numpy as np
import torch
from torch import Tensor

from everlearn._core.block import Block, Images
from everlearn._core.seeds import generator
from everlearn._learners.varigrow.class_statistics import ClassStatistics
from everlearn._learners.varigrow.discriminant import Discriminant
from everlearn._memory.reservoir import Reservoir
from everlearn._nn.backbone import Backbone
from everlearn._nn.pixels import thumbnails
from everlearn._nn.team import Team

_IMAGES_AT_ONCE = 256
_EXPERTS_SAY = 0.1  # they are fitted to few rows, which they also trained on; more costs accuracy


class Pretrained:
    def __init__(self, backbone: Backbone, seed: int) -> None:
        self.backbone = backbone
        self.statistics = ClassStatistics(backbone.width, generator(seed, "units"))

    def block(self, images: Images, team: Team) -> Block:
        parts = np.split(images, range(_IMAGES_AT_ONCE, len(images), _IMAGES_AT_ONCE))
        small = [thumbnails(torch.from_numpy(part.copy())).numpy() for part in parts]
        targets = np.zeros(len(images), np.int64)
        return Block(np.concatenate(small), targets, self.backbone.features(images, team))

    def columns(self, features: Tensor, of_experts: Tensor) -> Tensor:
        """What the joint head reads."""
        return torch.cat([self.statistics.expand(features), of_experts], dim=1)

    def fit_head(
        self, memory: Reservoir, unlearned: Block, on_experts: Discriminant | None, width: int
    ) -> Discriminant:
        """The statistics' discriminant, averaged with the one on the experts' `width` features."""
        head = self.statistics.fit(memory, unlearned[memory.lacks(unlearned)])
        if on_experts is None:
            return head.padded(width)
        head, on_experts = head.scaled(1 - _EXPERTS_SAY), on_experts.scaled(_EXPERTS_SAY)
        return Discriminant(
            torch.cat([head.weight, on_experts.weight]), head.bias + on_experts.bias
        )
