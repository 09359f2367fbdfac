"""The anchor: when colours alone have changed, the old decoder must still draw the outlines.

The old encoder misreads unseen colours, but outlines tell which old code a new image deserves.
When the outlines themselves change, they mislead: a larger disc is drawn best as a square.
"""

import torch
from torch import Tensor, nn

from everlearn._training.nn.autoencoder import Autoencoder

_OUTLIER_DISTANCE, _EDGE_DISTANCE = 0.05, 0.02  # squared, between two colours
_LEAST_RATE = 0.02
_MOST_LOST = 0.08  # of the old outlines; new colours lose about 0.03, and new forms 0.15 or more


class Outlines(nn.Module):
    means: Tensor
    """(2, pairs of neighbouring pixels): how often each is an edge, before the change and since."""
    batches: Tensor
    """How many have been noted since."""

    def __init__(self, side: int) -> None:
        super().__init__()
        blank = torch.zeros(2, 2 * side * (side - 1), dtype=torch.float32, device="cpu")
        self.register_buffer("means", blank)
        self.register_buffer("batches", blank.new_zeros(()))

    def note(self, pixels: Tensor) -> None:
        self.batches += 1
        self.means[1].lerp_(_edges(pixels).mean(0), (1 / self.batches).clamp(min=_LEAST_RATE))

    def turn_over(self) -> None:
        self.means[0] = self.means[1]
        self.batches.zero_()

    def persist(self) -> bool:
        """Whether edges are still where they were. New colours may show more of them."""
        before, since = self.means
        return bool((before - since).relu().sum() <= _MOST_LOST * before.sum())


def misfit(old: Autoencoder, codes: Tensor, pixels: Tensor) -> Tensor:
    """How badly the old decoder draws the new images from these `codes`.

    Welsch's loss levels off, so pixels that the old decoder cannot draw, such as a floor of a new
    colour, do not pull on the code. Their outlines still do.
    """
    drawn = old.decode(codes).contiguous().sigmoid()
    colours = _unlikeness(drawn - pixels, _OUTLIER_DISTANCE).sum()
    outlines = (_edges(drawn) - _edges(pixels)).square().sum()
    return _OUTLIER_DISTANCE * (colours + outlines) / len(pixels)


def _edges(pixels: Tensor) -> Tensor:
    planes = pixels.contiguous()  # sums over colours are far faster with each in its own plane
    return torch.cat([_unlikeness(planes.diff(dim=axis), _EDGE_DISTANCE) for axis in (2, 3)], 1)


def _unlikeness(differences: Tensor, scale: float) -> Tensor:
    """For each pixel, 0 where two colours are the same, and 1 where they are far apart."""
    return 1 - (differences.square().sum(1).flatten(1) / -scale).exp()
