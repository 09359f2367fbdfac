"""Tuning the class statistics' discriminant with no stored rows to hold out.

Drawn rows are too easy for that. But each batch of the stream is held out until it is added.
"""

import torch
from torch import Tensor
from torch.nn import functional

from everlearn._core.block import Block, State
from everlearn._stats.class_statistics import ClassStatistics, HeadVariant
from everlearn._stats.discriminant import Discriminant

_SHARPNESSES = torch.logspace(0, -3, 41, dtype=torch.float32, device="cpu")
_LONGEST_GAP = 1024  # images between checks, each of which solves for a discriminant
_HALF_LIFE = 256  # rows checked


class PrequentialCalibrator:
    """The recent loss on unseen rows, for each form of discriminant and each sharpness."""

    def __init__(self, statistics: ClassStatistics, shrinkage: float | None) -> None:
        self._statistics, self._shrinkage = statistics, shrinkage
        self._losses = _SHARPNESSES.new_zeros(len(statistics.choices), len(_SHARPNESSES))
        self._seen = self._due = 0

    def check(self, batch: Block) -> None:
        """Call it before `batch` is added to the statistics."""
        statistics, known = self._statistics, batch[self._statistics.knows_well(batch.targets)]
        if self._seen >= self._due and len(known):
            rows = statistics.expand(torch.tensor(known.rows, device="cpu"))
            answers = torch.tensor(known.targets, device="cpu")
            heads = [self._head(form, batch[:0]) for form in statistics.choices]
            losses = torch.stack([_losses(head.logits(rows), answers) for head in heads])
            self._losses = self._losses * 0.5 ** (len(known) / _HALF_LIFE) + losses
            self._due = self._seen + min(self._seen // 4, _LONGEST_GAP)
        self._seen += len(batch)

    def best(self, unlearned: Block) -> Discriminant:
        choice, sharpness = divmod(int(self._losses.argmin()), len(_SHARPNESSES))
        head = self._head(self._statistics.choices[choice], unlearned)
        return head.scaled(float(_SHARPNESSES[sharpness]))

    def _head(self, form: HeadVariant, unlearned: Block) -> Discriminant:
        return self._statistics.discriminant(form, unlearned, self._shrinkage)

    def state(self) -> State:
        return {"losses": self._losses, "seen": self._seen, "due": self._due}

    def restore(self, state: State) -> None:
        self._losses = torch.as_tensor(state["losses"]).clone()
        self._seen, self._due = state["seen"], state["due"]


def _losses(logits: Tensor, answers: Tensor) -> Tensor:
    """Brier's score. It is bounded, so a few wild misses among so few rows do not rule."""
    probabilities = (logits * _SHARPNESSES[:, None, None]).softmax(2)
    return (probabilities - functional.one_hot(answers, logits.shape[1])).square().sum((1, 2))
