"""Keeping CUDOS's axes up to date, and fixing them for good when their context is left.

The networks and the map work in their own coordinates. The axes stand between those and the user.
"""

import numpy as np
import torch
from torch import Tensor, nn

from everlearn._stats.axes import FEWEST_CODES, MOST_TURNED, Axes

_RECENT_CODES = 2048
_STEPS_BETWEEN_FITS = 50
_UNSETTLED = -1


class Turning(nn.Module):
    recent: Tensor
    """(codes, 2, latents): the latest posterior means and deviations, newest last."""
    counts: Tensor
    """How many of those are of the present context, and the steps since the last fit."""
    openers: Tensor
    """For each dimension, the context that settled it."""
    fitted: Tensor
    """The dimensions, not yet settled, that the axes were last fitted on."""

    def __init__(self, latents: int) -> None:
        super().__init__()
        self.axes = Axes(latents)
        blank = self.axes.centre
        self.register_buffer("recent", blank.new_zeros(_RECENT_CODES, 2, latents))
        self.register_buffer("counts", blank.new_zeros(2).long())
        self.register_buffer("openers", blank.new_full((latents,), _UNSETTLED).long())
        self.register_buffer("fitted", blank.new_zeros(latents).bool())

    def note(self, posteriors: Tensor) -> None:
        """One step's, (N, 2, latents)."""
        self.recent = torch.cat([self.recent, posteriors])[-_RECENT_CODES:].clone()
        self.counts[0] += len(posteriors)
        self.counts[1] += 1

    def update(self, active: Tensor, rng: np.random.Generator) -> None:
        """Fit the `active` dimensions that are not settled, if it is time or they have changed."""
        free, (count, steps) = self.openers == _UNSETTLED, self.counts.tolist()
        group = active.bool() & free
        if count < FEWEST_CODES or (steps < _STEPS_BETWEEN_FITS and group.equal(self.fitted)):
            return
        means, deviations = self.recent[-count:].unbind(1)
        strength = (means.var(0) / deviations.square().mean(0)).where(group, -1)
        strongest = strength.argsort(descending=True)[: min(int(group.sum()), MOST_TURNED)]
        self.axes.fit(means, deviations, strongest.sort().values.numpy(force=True), free, rng)
        self.fitted, self.counts[1] = group, 0

    def settle(self, active: Tensor, context: int) -> None:
        """`context` is being left, and the axes of its `active` dimensions never move again."""
        self.openers[active.bool() & (self.openers == _UNSETTLED)] = context
        self.fitted.fill_(False)
        self.counts.zero_()

    def settled_by(self, contexts: int) -> Tensor:
        """(contexts, latents)."""
        return self.openers == torch.arange(contexts, device=self.openers.device)[:, None]
