"""Each method's answer as tensor operations alone, from bytes (N, H, W, C) to the output."""

import copy
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from everlearn._cudos.learner import CUDOS
from everlearn._nn.pixels import thumbnails, to_maps, to_unit
from everlearn._stats.discriminant import Discriminant
from everlearn._varigrow.expert import Expert
from everlearn._varigrow.learner import VariGrow
from everlearn._varigrow.mixture import free_energy, mix
from everlearn._varigrow.votes import with_votes

Answer = Callable[[Tensor], Tensor]


class Graph(nn.Module):
    def __init__(self, answer: Answer, networks: Iterable[nn.Module]) -> None:
        super().__init__()
        self._answer = answer
        self.networks = nn.ModuleList(networks)

    def forward(self, images: Tensor) -> Tensor:
        return self._answer(images)


def cudos_graph(model: CUDOS) -> Graph:
    networks, used = model._model.networks, model._model.active().any(0)
    return Graph(lambda images: networks.encode(to_unit(images))[0].where(used, 0), [networks])


def varigrow_graph(model: VariGrow) -> Graph:
    experts = [copy.copy(expert) for expert in model._experts]
    for expert in experts:
        expert.prune()
    head = model._joint_head()
    by_number = _mixture(model, experts) if head is None else _joint(model, experts, head)
    order = torch.tensor([model._numbers[label] for label in sorted(model._numbers)])

    def probabilities(images: Tensor) -> Tensor:
        known = by_number(images)
        if missing := len(order) - known.shape[1]:  # classes that no expert has learned yet
            known = nn.functional.pad(known, (0, missing))
        return known.index_select(1, order)

    backbone = [model._pretrained.backbone.encoder] if model._pretrained else []
    return Graph(probabilities, [*backbone, *(expert.network for expert in experts)])


def _joint(model: VariGrow, experts: Sequence[Expert], head: Discriminant) -> Answer:
    # The head was fitted with the current expert's closed channels still in place, as zeros.
    is_open = torch.cat([_open_features(expert) for expert in model._experts])
    is_open = nn.functional.pad(is_open, (len(head.weight) - len(is_open), 0), value=True)
    head, pretrained = Discriminant(head.weight[is_open], head.bias), model._pretrained

    def answer(images: Tensor) -> Tensor:
        inputs = pretrained.backbone.encoder(images) if pretrained else images
        maps = to_maps(inputs)
        features = torch.cat([expert.features(maps) for expert in experts], dim=1)
        logits = head.logits(model._memory.columns(inputs, features))
        return with_votes(logits, experts, features, model._settings.experts_vote).softmax(1)

    return answer


def _open_features(expert: Expert) -> Tensor:
    if expert.masks is None:
        return torch.ones(expert.width, dtype=torch.bool)
    return expert.masks[expert.network.last_group - 1].bool()


def _mixture(model: VariGrow, experts: Sequence[Expert]) -> Answer:
    settings, pretrained = model._settings, model._pretrained

    def answer(images: Tensor) -> Tensor:
        maps = to_maps(pretrained.backbone.encoder(images) if pretrained else images)
        looks = thumbnails(images) if pretrained else images
        logits = [expert.own_logits(maps) for expert in experts]
        energies = [
            profile.surprise(looks, free_energy(own, settings.temperature))
            for profile, own in zip(model._tracker.profiles, logits, strict=True)
        ]
        return mix(logits, torch.stack(energies, dim=1), settings.alpha)

    return answer
