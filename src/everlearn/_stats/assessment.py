"""What held-out images say of a discriminant: which variants are best, and how sure it may be."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from everlearn._stats.lda import Blend, Lda, Products, Variant
from everlearn._stats.novelty import SIGNS, feature_signs, picture_signs
from everlearn._stats.tempering import COUNTED, Tempering

_SHARPNESSES = torch.logspace(0.5, -4, 55, dtype=torch.float32, device="cpu")
_RIVALS = 32  # classes that a row's loss counts; the rest hold next to no probability
_USUAL_LOGIT = 15.0  # of a class's mean, at the sharpness to expect before any row is held out
_PRIOR_WEIGHT = 0.3
_LEAST_PROBABILITY = 1e-3
_LEAST_NOISE, _NOISE_SHARE = 3.0, 0.05  # a difference in summed loss that means little
_HEAD_START, _LEAST_SHARE = 2.5, 0.08
_LEAST_RADIUS = 0.6  # of the mean radius; a class nearer the centre hints at classes in a line


def variants_of(width: int, columns: int) -> list[Variant]:
    """The first is best for few images."""
    return [Variant(k, by_angle) for k in sorted({width, columns}) for by_angle in (True, False)]


class LeftOut:
    """Rows that the moments include. Each is left out, if its class has another."""

    def __init__(self, lda: Lda, width: int, rows: Tensor, targets: Tensor, images: Tensor) -> None:
        self.lda, self.width, self.targets, self.images = lda, width, targets, images
        self.usable = lda.counts[targets] > 1
        self.answers, whitened = targets[self.usable], lda.whiten(rows[self.usable])
        self.products = {k: lda.left_out(whitened, self.answers, k) for k in {width, rows.shape[1]}}

    def logits(self, blend: Blend) -> Tensor:
        """Of the usable rows."""
        parts = [f * self.lda.logits(self.products[v.columns], v) for v, f in blend.items()]
        return torch.stack(parts).sum(0)

    def probabilities(self) -> Tensor:
        """Under the blend that suits these rows; NaN for one that is not usable."""
        logits = self.logits(Assessment.of(self).blend(self.lda, self.width))
        probabilities = logits.new_full((len(self.usable), logits.shape[1]), torch.nan)
        probabilities[self.usable] = logits.softmax(1)
        return probabilities


class Assessment(NamedTuple):
    """One entry for each image."""

    losses: Tensor
    """(images, variants, sharpnesses)."""
    signs: Tensor
    """(images, signs), for `NoveltyGauge.fit`."""
    targets: Tensor
    logits: Tensor
    """(images, variants, COUNTED): the right class's, its nearest rivals', and then -inf."""

    @classmethod
    def empty(cls, width: int, columns: int) -> Self:
        losses = _SHARPNESSES.new_zeros(0, len(variants_of(width, columns)), len(_SHARPNESSES))
        logits = losses.new_zeros(*losses.shape[:2], COUNTED)
        return cls(losses, losses.new_zeros(0, SIGNS), losses.new_zeros(0).long(), logits)

    @classmethod
    def of(cls, rows: LeftOut) -> Self:
        lda, width, usable = rows.lda, rows.width, rows.usable
        variants = variants_of(width, len(lda.centre))
        losses = lda.centre.new_zeros(len(usable), len(variants), len(_SHARPNESSES))
        kept = losses.new_full((*losses.shape[:2], COUNTED), -torch.inf)
        contenders = _contenders(rows.logits({variants[0]: 1}), rows.answers)
        for place, variant in enumerate(variants):
            logits = rows.logits({variant: 1})
            losses[usable, place] = _losses(logits, rows.answers)
            kept[usable, place, : contenders.shape[1]] = logits.gather(1, contenders)
        cross, of_means, of_rows = rows.products[width]
        of_known = Products(cross[:, lda.known], of_means[:, lda.known], of_rows)
        signs = losses.new_full((len(usable), 2), torch.nan)
        signs[usable] = feature_signs(of_known, width)
        signs = torch.cat([signs, picture_signs(rows.images)], dim=1)
        return cls(losses, signs, rows.targets, kept)

    def after(self, earlier: "Assessment", most: int) -> "Assessment":
        """With as many of the last entries of an `earlier` one as make `most`."""
        first = max(len(earlier.targets) - max(most - len(self.targets), 0), 0)
        pairs = zip(earlier, self, strict=True)
        return Assessment(*(torch.cat([before[first:], own]) for before, own in pairs))

    def without(self, classes: Tensor) -> "Assessment":
        kept = ~torch.isin(self.targets, classes)
        return Assessment(*(values[kept] for values in self))

    def blend(self, lda: Lda, width: int) -> Blend:
        """Each variant at its best sharpness. Those that do about equally well share the answer."""
        variants = variants_of(width, len(lda.centre))
        radii = [lda.radii(variant.columns) for variant in variants]
        expected = torch.stack([_USUAL_LOGIT / (r.square().mean() + 1e-6) for r in radii])
        prior = _PRIOR_WEIGHT * (_SHARPNESSES / expected.clamp(max=1)[:, None]).log().square()
        losses, sharpnesses = (self.losses.sum(0) + prior).min(1)
        # Until rows say otherwise, the plainest variant leads.
        favourite = int(radii[0].min() < _LEAST_RADIUS * radii[0].mean())
        merits = -losses / max(_LEAST_NOISE, _NOISE_SHARE * float(losses.min()))
        merits[favourite] += _HEAD_START
        shares = merits.softmax(0)
        shares = shares.where(shares > _LEAST_SHARE, 0)
        factors = (_SHARPNESSES[sharpnesses] * shares / shares.sum()).tolist()
        return {
            variant: factor for variant, factor in zip(variants, factors, strict=True) if factor
        }

    def tempering(self, lda: Lda, width: int, blend: Blend) -> Tempering | None:
        variants = variants_of(width, len(lda.centre))
        parts = [factor * self.logits[:, variants.index(v)] for v, factor in blend.items()]
        answers = torch.zeros_like(self.targets)
        return Tempering.fit(torch.stack(parts).sum(0), answers, int(lda.known.sum()))


def _contenders(logits: Tensor, answers: Tensor) -> Tensor:
    """For each row, the right class and then the best of the others."""
    first = logits.scatter(1, answers[:, None], torch.inf)
    return first.topk(min(COUNTED, logits.shape[1])).indices


def _losses(logits: Tensor, answers: Tensor) -> Tensor:
    """(rows, sharpnesses): the log loss, bounded so that wrong labels cannot rule it."""
    rivals, places = logits.topk(min(_RIVALS, logits.shape[1]))
    gaps = (rivals - rivals[:, :1])[:, None] * _SHARPNESSES[:, None]
    right = (places == answers[:, None])[:, None]
    return -((gaps.clamp(min=-40).softmax(2) * right).sum(2) + _LEAST_PROBABILITY).log()
