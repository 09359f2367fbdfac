"""Experience replay (Chaudhry et al., 2019): each new batch is joined by stored images."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from everlearn._baselines.supervised.online import Replay, ReplaySettings
from everlearn._core.block import Block
from everlearn._nn.devices import upload


class Er(Replay[ReplaySettings]):
    _METHOD = "er"
    _SETTINGS = ReplaySettings

    def _loss(self, batch: Block, incoming: Tensor, rng: np.random.Generator) -> Tensor:
        replayed, replayed_targets = self._memory.draw(self._settings.replay_size, rng)
        logits = self._training_logits([incoming, replayed], rng)
        self._remember(batch, incoming, rng)
        targets = np.concatenate([batch.targets, replayed_targets])
        return functional.cross_entropy(logits, upload(targets, self._device))
