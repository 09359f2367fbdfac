"""How unlike the known classes one image is, on a scale that held-out images set."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from everlearn._stats.lda import Lda, Products

SIGNS = 4
"""Angle, distance, contrast and roughness."""

_RUNNER_UP_WEIGHT = 0.35
_USUAL_RESIDUAL = 0.75  # squared, for each whitened column
_LEAST_SPREADS = (0.01, 0.05, 0.1, 0.03)
_WEIGHTS = (1.0, 0.05, 0.0, 0.0)  # the distance orders images where one class leaves no angle
_OUTLIER_SPREADS, _OUTLIER_WEIGHT = 3.5, 4.0


def feature_signs(products: Products, width: int) -> Tensor:
    """(rows, 2): how poorly one class mean points the row's way, and how far the nearest lies.

    The cosine is a share of what is usual for that class, since a class near the centre gives
    small ones. A row that two classes claim alike is more likely of a third.
    """
    cross, of_means, of_rows = products
    cosines = cross * ((of_means + 1) * of_rows + 1e-12).rsqrt()
    cosines = cosines * (cross.shape[1] > 1)  # a lone class is the centre, and points nowhere
    shares = cosines * (1 + _USUAL_RESIDUAL * width / (of_means + 1)).sqrt()
    places = functional.pad(cosines, (0, 1)).topk(2).indices
    best, runner_up = functional.pad(shares, (0, 1)).gather(1, places).unbind(1)
    distance = (of_rows + of_means - 2 * cross).amin(1).clamp(min=0)
    return torch.stack([_RUNNER_UP_WEIGHT * runner_up - best, (distance / width + 0.01).log()], 1)


def picture_signs(images: Tensor) -> Tensor:
    """(images, 2): log contrast, and roughness. Features can take a blank or noise for anything."""
    pixels = images.float() / 255
    contrast = (pixels - pixels.mean((1, 2), keepdim=True)).square().mean((1, 2, 3)).sqrt() + 2e-3
    down, across = pixels[:, 1:] - pixels[:, :-1], pixels[:, :, 1:] - pixels[:, :, :-1]
    steps = (down.abs().mean((1, 2, 3)) + across.abs().mean((1, 2, 3))) / 2
    return torch.stack([contrast.log(), steps / contrast], dim=1)


class NoveltyGauge(NamedTuple):
    centre: Tensor
    whitening: Tensor
    means: Tensor
    """Whitened, of the known classes."""
    usual: Tensor
    spread: Tensor
    """Of each sign."""
    familiar: Tensor
    """The novelty of held-out images of known classes, sorted."""

    @classmethod
    def fit(cls, lda: Lda, width: int, signs: Tensor) -> Self:
        """`signs` are of known images; the first two are NaN for one that cannot be held out."""
        usual = signs.nanmean(0)
        spread = (signs - usual).square().nanmean(0).sqrt()
        spread = torch.maximum(spread, signs.new_tensor(_LEAST_SPREADS))
        # With nothing to go by, the angle stays as it is and the other signs are silent.
        spread = spread.where(usual.isfinite(), signs.new_tensor([1, *[1e6] * (SIGNS - 1)]))
        whitening, means = lda.whitening[:width, :width].contiguous(), lda.means[lda.known, :width]
        gauge = cls(lda.centre[:width], whitening, means, usual.nan_to_num(), spread, signs[:0, 0])
        held_out = signs[signs[:, 0].isfinite()]
        return gauge._replace(familiar=gauge.combine(held_out).sort().values)

    def novelty(self, rows: Tensor, images: Tensor) -> Tensor:
        """In standard deviations of known images, whose mean is about 0."""
        rows = (rows - self.centre) @ self.whitening
        products = Products(
            rows @ self.means.T, self.means.square().sum(1), rows.square().sum(1, keepdim=True)
        )
        signs = [feature_signs(products, len(self.centre)), picture_signs(images)]
        return self.combine(torch.cat(signs, dim=1))

    def combine(self, signs: Tensor) -> Tensor:
        """The angle, unless another sign is far outside what known images show."""
        scores = (signs - self.usual) / self.spread
        # Being close to a class, or smooth, is no sign of anything.
        wild = torch.stack([scores[:, 1], -scores[:, 2], scores[:, 3]], dim=1)
        excess = (wild - _OUTLIER_SPREADS).clamp(min=0).sum(1)
        return scores @ scores.new_tensor(_WEIGHTS) + _OUTLIER_WEIGHT * excess

    def rarity(self, novelty: Tensor) -> Tensor:
        """The share of known images that would be as novel; 0 beyond all that were held out."""
        if not len(self.familiar):
            return (novelty < 1).float()
        above = len(self.familiar) - torch.searchsorted(self.familiar, novelty.contiguous())
        return (above + 0.5 * (above > 0)) / (len(self.familiar) + 1)
