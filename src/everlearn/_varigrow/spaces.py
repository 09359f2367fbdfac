"""How the generator sees what it models: as flat rows, each near the mean of its group."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from everlearn._data.decode import ImageSpec
from everlearn._nn.devices import upload
from everlearn._nn.pixels import to_bytes, to_unit

_LARGEST_SIDE = 32  # dense layers grow with the pixels, and would not draw finer detail anyway
_FEATURE_PRECISION = 0.5
_MOST_GRAIN, _MOST_SHARPENING = 0.4, 2.0


class GroupMoments(NamedTuple):
    """For each row, its group's mean and the root mean square of the distances from that."""

    centre: Tensor
    spread: Tensor

    def standardise(self, rows: Tensor) -> Tensor:
        return (rows - self.centre) / self.spread


class Space(Protocol):
    size: int

    def rows(self, inputs: Tensor) -> Tensor:
        """(N, size) from what the experts read."""

    def expected(self, decoded: Tensor, home: GroupMoments) -> Tensor:
        """The rows that the decoder's outputs stand for."""

    def misfit(self, decoded: Tensor, rows: Tensor, home: GroupMoments) -> Tensor:
        """-log p(row) for each, up to a constant."""

    def inputs(
        self, decoded: Tensor, home: GroupMoments, rng: np.random.Generator | None
    ) -> Tensor:
        """What the experts read. With `rng`, noise stands in for the detail that is lost."""


class Pixels:
    """Bernoulli pixels. The decoder adds to the logits of the mean image."""

    def __init__(self, shape: ImageSpec) -> None:
        self._shape, self._side = shape, min(shape.side, _LARGEST_SIDE)
        self.size = self._side**2 * shape.channels

    def rows(self, inputs: Tensor) -> Tensor:
        return _resized(to_unit(inputs), self._side).flatten(1)

    def expected(self, decoded: Tensor, home: GroupMoments) -> Tensor:
        return _logits(decoded, home).sigmoid()

    def misfit(self, decoded: Tensor, rows: Tensor, home: GroupMoments) -> Tensor:
        logits = _logits(decoded, home)
        return functional.binary_cross_entropy_with_logits(logits, rows, reduction="none").sum(1)

    def inputs(
        self, decoded: Tensor, home: GroupMoments, rng: np.random.Generator | None
    ) -> Tensor:
        side, _, channels = self._shape.shape
        pixels = self.expected(decoded, home).unflatten(1, (channels, self._side, self._side))
        pixels = _resized(pixels, side)
        return to_bytes(_roughened(pixels, rng) if rng else pixels)


class FeatureRows:
    """A backbone's features, with Gaussian errors."""

    def __init__(self, size: int) -> None:
        self.size = size

    def rows(self, inputs: Tensor) -> Tensor:
        return inputs

    def expected(self, decoded: Tensor, home: GroupMoments) -> Tensor:
        return home.centre + home.spread * decoded

    def misfit(self, decoded: Tensor, rows: Tensor, home: GroupMoments) -> Tensor:
        return _FEATURE_PRECISION / 2 * (decoded - home.standardise(rows)).square().sum(1)

    def inputs(
        self, decoded: Tensor, home: GroupMoments, rng: np.random.Generator | None
    ) -> Tensor:
        if not rng:
            return self.expected(decoded, home)
        unexplained = (1 - decoded.square().mean(1, keepdim=True)).clamp(min=0).sqrt()
        noise = upload(rng.standard_normal(decoded.shape, np.float32), decoded.device)
        return self.expected(torch.addcmul(decoded, unexplained, noise), home)


def _logits(decoded: Tensor, home: GroupMoments) -> Tensor:
    return decoded + home.centre.logit(eps=0.002)


def _roughened(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """Random grain and sharpness. Without them, experts learn that old classes are smooth ones."""
    grain, sharpening = upload(rng.random((2, len(pixels), 1, 1, 1)), pixels.device)
    noise = upload(rng.standard_normal(pixels.shape, np.float32), pixels.device)
    pixels = pixels + _MOST_GRAIN * grain * noise * (pixels * (1 - pixels)).clamp(min=0).sqrt()
    blurred = functional.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False)
    return torch.lerp(pixels, blurred, -_MOST_SHARPENING * sharpening).clamp(0, 1)


def _resized(pixels: Tensor, side: int) -> Tensor:
    if pixels.shape[2] == side:
        return pixels
    return functional.interpolate(pixels, size=side, mode="bilinear", antialias=True)
