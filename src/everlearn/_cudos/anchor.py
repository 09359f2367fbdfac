"""The anchor: wherever the old outlines persist, the old decoder must still draw the new images.

The old encoder misreads unseen colours, but outlines tell which old code a new image deserves.
Where the outlines themselves have changed, they mislead: a larger disc is drawn best as a square.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from everlearn._training.nn.autoencoder import Autoencoder

_OUTLIER_DISTANCE, _EDGE_DISTANCE = 0.05, 0.02  # squared, between two colours
_LEAST_RATE = 0.02
_NOTABLE_LOSS = 0.04  # of how often there is an edge; sampling and new colours take off less


class Outlines(nn.Module):
    means: Tensor
    """(2, pairs of neighbouring pixels): how often each is an edge, before the change and since."""
    batches: Tensor
    """How many have been noted since."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self._side = side
        blank = torch.zeros(2, 2 * side * (side - 1), dtype=torch.float32, device="cpu")
        self.register_buffer("means", blank)
        self.register_buffer("batches", blank.new_zeros(()))

    def note(self, pixels: Tensor) -> None:
        self.batches += 1
        self.means[1].lerp_(_edges(pixels).mean(0), (1 / self.batches).clamp(min=_LEAST_RATE))

    def turn_over(self) -> None:
        self.means[0] = self.means[1]
        self.batches.zero_()

    def persistence(self) -> Tensor:
        """(side, side): 1 where edges are as common as before or more so, and 0 near lost ones."""
        before, since = self.means
        lost = _by_pixel((before - since).relu()[None], self._side)
        nearby = functional.max_pool2d(functional.avg_pool2d(lost, 3, 1, 1), 3, 1, 1)
        return (-(nearby[0] / _NOTABLE_LOSS).square()).clamp(min=-30).exp()


def misfit(old: Autoencoder, codes: Tensor, pixels: Tensor, persistence: Tensor) -> Tensor:
    """How badly the old decoder draws the new images from these `codes`.

    Welsch's loss levels off, so pixels that the old decoder cannot draw, such as a floor of a new
    colour, do not pull on the code. Their outlines still do.
    """
    drawn = old.decode(codes).contiguous().sigmoid()
    colours = _unlikeness(drawn - pixels, _OUTLIER_DISTANCE).mean(0).view_as(persistence)
    gaps = (_edges(drawn) - _edges(pixels)).square().mean(0, keepdim=True)
    return _OUTLIER_DISTANCE * ((colours + _by_pixel(gaps, len(colours))) * persistence).sum()


def _by_pixel(pairs: Tensor, side: int) -> Tensor:
    """(N, side, side): the sum over each pixel's pairs with the one below and the one beside."""
    down, across = pairs.chunk(2, 1)
    below = functional.pad(down.view(-1, side - 1, side), (0, 0, 0, 1))
    return below + functional.pad(across.view(-1, side, side - 1), (0, 1))


def _edges(pixels: Tensor) -> Tensor:
    planes = pixels.contiguous()  # sums over colours are far faster with each in its own plane
    return torch.cat([_unlikeness(planes.diff(dim=axis), _EDGE_DISTANCE) for axis in (2, 3)], 1)


def _unlikeness(differences: Tensor, scale: float) -> Tensor:
    """For each pixel, 0 where two colours are the same, and 1 where they are far apart."""
    return 1 - (differences.square().sum(1).flatten(1) / -scale).exp()
