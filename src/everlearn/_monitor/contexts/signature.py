"""A few fixed numbers that describe how an image looks.

A model's own scores move as it learns, and a young model is blind to much. These numbers never
move, so they can be compared across the whole stream.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from everlearn._core.block import Images

_BRIGHTNESS_CELLS, _COLOUR_CELLS, _EDGE_CELLS = 4, 3, 2
_GREY_AND_OPPONENTS = ((1 / 3, 1 / 3, 1 / 3), (0.5, -0.5, 0.0), (0.25, 0.25, -0.5))


def descriptor_size(channels: int) -> int:
    return _BRIGHTNESS_CELLS**2 + 4 * _EDGE_CELLS**2 + (channels - 1) * (_COLOUR_CELLS**2 + 1)


def pixel_descriptors(images: Images | Tensor) -> Tensor:
    """Coarse brightness and colour, and how strong edges and colours are: (N, signature_size)."""
    if isinstance(images, Tensor):  # as in an exported graph
        planes = images.permute(3, 0, 1, 2).float().contiguous()
    else:
        planes = torch.from_numpy(np.array(images.transpose(3, 0, 1, 2), np.float32, order="C"))
    if len(planes) == 3:
        mixing = planes.new_tensor(_GREY_AND_OPPONENTS)
        planes = (mixing @ planes.flatten(1)).view_as(planes)
    grey, *colours = planes
    edges = (
        grey[:, 1:, 1:] - grey[:, 1:, :-1],
        grey[:, 1:, 1:] - grey[:, :-1, 1:],
        grey[:, 1:, 1:] - grey[:, :-1, :-1],
        grey[:, 1:, :-1] - grey[:, :-1, 1:],
    )
    levels = [
        _cell_means(grey, _BRIGHTNESS_CELLS),
        *(_cell_means(c, _COLOUR_CELLS) for c in colours),
    ]
    strengths = [
        *(_cell_means(edge.abs_(), _EDGE_CELLS) for edge in edges),
        *(_cell_means(colour.abs(), 1) for colour in colours),
    ]
    # Strengths are skewed; their roots are closer to Gaussian.
    roots = (torch.cat(strengths, dim=1) / 255 + 1e-3).sqrt() / 2
    return torch.cat([torch.cat(levels, dim=1) / 255, roots], dim=1).double()


def _cell_means(planes: Tensor, cells: int) -> Tensor:
    return planes.flatten(1) @ _pooling_matrix(planes.shape[1], cells)


@cache
def _pooling_matrix(side: int, cells: int) -> Tensor:
    members = np.eye(cells, dtype=np.float32)[np.arange(side) * cells // side]
    members /= members.sum(0)
    return torch.from_numpy(np.kron(members, members))
