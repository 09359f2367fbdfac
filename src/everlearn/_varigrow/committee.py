"""VariGrow as it answers: frozen copies of its experts, and its joint head."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from everlearn._frontend.base import Views
from everlearn._learner.predictor import Scores
from everlearn._monitor.contexts.profile import ContextReference
from everlearn._nn.pixels import to_maps
from everlearn._varigrow.expert import Expert
from everlearn._varigrow.head import JointHead
from everlearn._varigrow.mixture import free_energy, log_mixing, mix
from everlearn._varigrow.settings import VariGrowSettings
from everlearn._varigrow.votes import with_votes


class Committee(nn.Module):
    """With no `head`, it answers by the mixture of the experts' own heads."""

    def __init__(
        self,
        experts: Sequence[Expert],
        references: Sequence[ContextReference],
        head: JointHead | None,
        settings: VariGrowSettings,
    ) -> None:
        super().__init__()
        self._experts = [expert.snapshot() for expert in experts]
        self._references = copy.deepcopy(references)
        self._settings = settings
        self.networks = nn.ModuleList(expert.network for expert in self._experts)
        if head and head.on_experts:  # it was fitted with closed channels in place, as zeros
            is_open = torch.cat([expert.open_features() for expert in experts])
            narrowed = head.on_experts._replace(weight=head.on_experts.weight[is_open])
            head = head._replace(on_experts=narrowed)
        self._head = head

    def forward(self, views: Views) -> Scores:
        alpha = self._settings.alpha
        features, logits = self._consult(views)
        energies = self._energies(views, logits)
        shares = log_mixing(energies, alpha)
        novelty = shares[:, -1] - shares[:, :-1].logsumexp(1)
        if self._head is None:
            return Scores(mix(logits, energies, alpha), novelty)
        joint = self._head.logits(views.rows, features)
        return Scores(with_votes(joint, logits, self._settings.experts_vote).softmax(1), novelty)

    def energies(self, views: Views) -> Tensor:
        """(N, experts): how unfamiliar each image is to each, on one scale."""
        return self._energies(views, self._consult(views)[1])

    def _consult(self, views: Views) -> tuple[Tensor, list[Tensor]]:
        """All the experts' features side by side, and each one's own logits."""
        maps = to_maps(views.inputs.to(self._experts[0].device))
        features = [expert.features(maps) for expert in self._experts]
        pairs = zip(self._experts, features, strict=True)
        return torch.cat(features, 1).cpu(), [e.own_logits_from(own).cpu() for e, own in pairs]

    def _energies(self, views: Views, logits: Sequence[Tensor]) -> Tensor:
        energies = [
            reference.surprise(views.images, free_energy(own, self._settings.temperature))
            for reference, own in zip(self._references, logits, strict=True)
        ]
        return torch.stack(energies, dim=1)
