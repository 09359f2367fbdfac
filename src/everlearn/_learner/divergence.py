"""Noticing that training has blown up, without reading each loss back from the device."""

import math

import torch
from torch import Tensor

from everlearn._core.errors import DivergenceError

_RUNAWAY_LOSS = 1e3  # nats for one label or one pixel


class DivergenceGuard:
    """Once it has raised, it always does."""

    def __init__(self, learning_rate: float, device: torch.device) -> None:
        self._learning_rate = learning_rate
        self.worst_loss = torch.zeros((), dtype=torch.float32, device=device)
        self._latest: Tensor | None = None

    def note(self, loss: Tensor) -> None:
        self._latest = loss.detach()
        self.worst_loss = torch.maximum(self.worst_loss, self._latest)

    def take_loss(self) -> Tensor | None:
        """The latest, unless it has been taken."""
        latest, self._latest = self._latest, None
        return latest

    def note_scores(self, scores: Tensor) -> None:
        """If any is not finite, the weights that gave them have blown up."""
        if not scores.isfinite().all():
            self.worst_loss = torch.full_like(self.worst_loss, math.nan)

    def check(self, n_seen: int) -> None:
        if not float(self.worst_loss) < _RUNAWAY_LOSS:
            raise DivergenceError(
                f"training diverged by image {n_seen:,}; start again, or from the last saved "
                f"model, with a learning_rate below {self._learning_rate:g}"
            )
