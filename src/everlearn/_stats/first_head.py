"""The discriminant of class statistics as models from before format 4 fit it, and answer by."""

import torch
from torch import Tensor
from torch.nn import functional

from everlearn._core.block import State
from everlearn._stats.discriminant import Discriminant, calibrate, rows_to_hold_out, solve
from everlearn._stats.lda import Variant
from everlearn._stats.moments import ClassMoments

_SHARPNESSES = torch.logspace(0, -3, 41, dtype=torch.float32, device="cpu")
_LONGEST_GAP = 1024  # images between checks, each of which solves for a discriminant
_HALF_LIFE = 256  # rows checked


def first_variants(width: int, columns: int, *, angles: bool) -> list[Variant]:
    by_distance = [Variant(k, by_angle=False) for k in sorted({width, columns})]
    return [*by_distance, Variant(columns, by_angle=True)] if angles else by_distance


def tuned_on(
    moments: ClassMoments, variants: list[Variant], rows: Tensor, targets: Tensor
) -> Discriminant:
    """Some of `rows`, which the moments include, are taken out again to tune on."""
    held_out = rows_to_hold_out(targets)
    rows, answers = rows[held_out], targets[held_out]
    blind = moments.excluding(rows, answers)
    trials = {v: calibrate(_discriminant(blind, v).logits(rows), answers) for v in variants}
    best = min(trials, key=lambda variant: trials[variant].loss)
    return _discriminant(moments, best).scaled(trials[best].sharpness)


class PrequentialCalibrator:
    """Tuning with no stored rows: each batch of the stream is held out until it is added."""

    def __init__(self, variants: list[Variant], shrinkage: float | None, state: State) -> None:
        self._variants, self._shrinkage = variants, shrinkage
        self._losses = torch.as_tensor(state["losses"]).clone()
        self._seen, self._due = state["seen"], state["due"]

    def check(self, moments: ClassMoments, rows: Tensor, answers: Tensor, seen: int) -> None:
        """`rows` are those of well-known classes, among `seen` that are yet to be added."""
        if self._seen >= self._due and len(rows):
            heads = [_discriminant(moments, v, self._shrinkage) for v in self._variants]
            losses = torch.stack([_brier(head.logits(rows), answers) for head in heads])
            self._losses = self._losses * 0.5 ** (len(rows) / _HALF_LIFE) + losses
            self._due = self._seen + min(self._seen // 4, _LONGEST_GAP)
        self._seen += seen

    def best(self, moments: ClassMoments) -> Discriminant:
        choice, sharpness = divmod(int(self._losses.argmin()), len(_SHARPNESSES))
        head = _discriminant(moments, self._variants[choice], self._shrinkage)
        return head.scaled(float(_SHARPNESSES[sharpness]))

    def state(self) -> State:
        return {"losses": self._losses, "seen": self._seen, "due": self._due}


def _discriminant(
    moments: ClassMoments, variant: Variant, shrinkage: float | None = None
) -> Discriminant:
    counts, means, columns = moments.counts, moments.means[:, : variant.columns], variant.columns
    shares = counts / counts.sum()
    centre, covariance = shares @ means, moments.scatter[:columns, :columns] / counts.sum()
    spread = (covariance.diagonal() + shares @ (means - centre).square()).clamp(min=0).sqrt()
    spread = spread + 0.1 * spread.mean() + 1e-6
    covariance /= spread.outer(spread)
    head = solve((means - centre) / spread, covariance, counts, centre, spread, shrinkage)
    if not variant.by_angle:
        return head
    distances = ((means - centre).T * head.weight).sum(0).clamp(min=1e-12).sqrt()
    weight = head.weight * (distances[counts > 0].mean() / distances)
    return Discriminant(weight, (-centre @ weight).where(counts > 0, head.bias))


def _brier(logits: Tensor, answers: Tensor) -> Tensor:
    probabilities = (logits * _SHARPNESSES[:, None, None]).softmax(2)
    return (probabilities - functional.one_hot(answers, logits.shape[1])).square().sum((1, 2))
