"""ER-ACE (Caccia et al., 2022): replay, with new images scored among their own classes only."""

from collections.abc import Iterable

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from everlearn._core.block import Block, Images, State
from everlearn._core.seeds import derive_seed
from everlearn._core.settings import Settings
from everlearn._data.decode import Shape
from everlearn._learners.classifier import Classifier
from everlearn._memory.reservoir import Reservoir
from everlearn._nn.architectures import BackboneName, architecture
from everlearn._nn.convnet import ConvNet
from everlearn._nn.devices import upload
from everlearn._nn.pixels import augment, to_unit
from everlearn._nn.state import module_state, restore_module


class ErAceSettings(Settings):
    PAPER = {"batch_size": 10, "image_size": 32, "shift": 0.125, "flip": True}  # noqa: RUF012

    learning_rate: float = Field(default=0.1, gt=0)
    backbone: BackboneName = "slim-resnet18"
    memory_size: int = Field(default=2000, ge=1, le=1_000_000)
    shift: float = Field(default=0.06, ge=0, le=0.5)
    flip: bool = False


class ErAce(Classifier[ErAceSettings]):
    """A comparison method with one network. It does not look for changes."""

    _METHOD = "er-ace"
    _SETTINGS = ErAceSettings

    def _build(self, shape: Shape) -> None:
        plan = architecture(self._settings.backbone, *shape)
        self._network = ConvNet(plan, 1, derive_seed(self._settings.seed, "network"), self._device)
        self._memory = Reservoir(self._settings.memory_size, *shape, self._device)

    def _step(self, batch: Block, rng: np.random.Generator) -> Tensor:
        settings, network = self._settings, self._network.train()
        if batch.targets.max() >= network.classes:
            network.add_classes(int(batch.targets.max()) + 1)
        network.set_age(self._steps)
        incoming = upload(batch.images, self._device)
        replayed, replayed_targets = self._memory.draw(settings.batch_size, rng)
        joined = augment(torch.cat([incoming, replayed]), settings.shift, settings.flip, rng)
        logits = network(to_unit(joined))

        # New images cannot push absent classes down; only replay sets old against new.
        present, places = np.unique(batch.targets, return_inverse=True)
        own_logits = logits[: len(batch)].index_select(1, upload(present, self._device))
        loss = functional.cross_entropy(own_logits, upload(places, self._device))
        if len(replayed):
            targets = upload(replayed_targets, self._device)
            loss = loss + functional.cross_entropy(logits[len(batch) :], targets)

        parameters = list(network.parameters())
        gradients = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            torch._foreach_add_(parameters, gradients, alpha=-settings.learning_rate)  # type: ignore[arg-type]
        self._memory.offer(batch, incoming, np.zeros_like(batch.targets), rng)
        return loss

    def _logits(self, images: Images) -> Tensor:
        network = self._network.eval()
        return self._in_chunks(lambda chunk: network(self._pixels(chunk)), images)

    def _probabilities(self, images: Images) -> Tensor:
        return self._logits(images).softmax(1)

    def _novelty(self, images: Images) -> Tensor:
        return -self._logits(images).logsumexp(1)

    def _networks(self) -> Iterable[nn.Module]:
        return [self._network]

    def _method_state(self) -> State:
        return {"network": module_state(self._network), "memory": self._memory.state()}

    def _restore_method(self, state: State) -> None:
        self._network.add_classes(len(state["network"]["head_bias"]))
        restore_module(self._network, state["network"])
        self._memory.restore(state["memory"])
