"""Batch-level work on images that are held as bytes, (N, H, W, C)."""

import numpy as np
import torch
from torch import Tensor

from everlearn._nn.devices import upload

_PIXELS_PER_QUERY = 128 * 32 * 32


def images_per_query(side: int) -> int:
    """How many to pass through a network at once when nothing is learned."""
    return max(1, _PIXELS_PER_QUERY // side**2)


def to_unit(images: Tensor) -> Tensor:
    """Floats in 0..1, (N, C, H, W), in the channels-last layout that the bytes already have."""
    return images.float().mul_(1 / 255).permute(0, 3, 1, 2)


def to_maps(inputs: Tensor) -> Tensor:
    """What a `ConvNet` reads: images as `to_unit` gives them, or rows of features as one cell."""
    return to_unit(inputs) if inputs.ndim == 4 else inputs[:, :, None, None]


def to_bytes(pixels: Tensor) -> Tensor:
    return (pixels * 255).round().byte().permute(0, 2, 3, 1).contiguous()


def augment(images: Tensor, shift: float, flip: bool, rng: np.random.Generator) -> Tensor:
    """Move each image by up to `shift` of its side, repeating the edge, and maybe mirror it."""
    count, side, _, channels = images.shape
    reach = round(shift * side)
    if not reach and not flip:
        return images
    offsets = rng.integers(-reach, reach + 1, (2, count, 1))
    rows, columns = (np.arange(side) + offsets).clip(0, side - 1)
    if flip:
        columns = np.where(rng.random((count, 1)) < 0.5, columns[:, ::-1], columns)
    lines = upload((rows + side * np.arange(count)[:, None]).ravel(), images.device)
    moved = images.reshape(count * side, -1).index_select(0, lines).view(count, side, -1)
    values = (columns[:, :, None] * channels + np.arange(channels)).reshape(count, 1, -1)
    return torch.gather(moved, 2, upload(values, images.device).expand_as(moved)).view_as(images)
