"""Two families of flat scenes with known factors, drawn at any resolution.

Sprites has the factors and level counts of dSprites (Matthey et al., 2017), but other pictures.
Badges is its opposite: saturated colours, texture everywhere, and one large object.
"""

import colorsys
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Images, Indices
from everlearn._data.limits import check_unpacked_size
from everlearn._research.datasets.catalogue import Catalogue

Field = NDArray[np.floating]
"""(scenes, rows, columns), or what broadcasts to it. Lengths are in sides of the picture."""

_PIXELS_PER_PASS = 2**18
_HUES = np.array([colorsys.hsv_to_rgb(level / 10, 1, 1) for level in range(10)], np.float32)
_STRIPE_PERIOD, _CHECK_PERIOD = 0.2, 0.25


@dataclass(frozen=True)
class Family:
    title: str
    factors: Mapping[str, int]
    """Each factor's number of levels."""
    channels: int
    paint: Callable[[Indices, int], Field]
    """From rows of levels and a side, pictures in 0..1, (N, side, side, channels)."""

    def render(self, levels: Indices, size: int) -> Images:
        shape = (len(levels), size, size, self.channels)
        check_unpacked_size(f"a batch of {len(levels):,} scenes", int(np.prod(shape)))
        images, step = np.empty(shape, np.uint8), max(1, _PIXELS_PER_PASS // size**2)
        for start in range(0, len(levels), step):
            rows = slice(start, start + step)
            images[rows] = np.rint(255 * self.paint(levels[rows], size))
        return images

    def catalogue(self) -> Catalogue:
        """Every combination of levels."""
        levels = np.indices([*self.factors.values()]).reshape(len(self.factors), -1).T
        return Catalogue(
            length=len(levels),
            read=lambda rows, size: self.render(levels[rows], size),
            factors=levels,
            factor_names=(*self.factors,),
        )


def _sprites(levels: Indices, size: int) -> Field:
    shape, scale, orientation, x, y = _columns(levels)
    across, down = _grid(size)
    u, v = _turned(across - 0.56 * (x / 31 - 0.5), down - 0.56 * (y / 31 - 0.5), orientation / 40)
    radius = 0.09 * (1 + scale / 5)
    square = np.maximum(abs(u), abs(v)) - 0.85 * radius
    ellipse = (np.hypot(u / 1.2, v / 0.6) - radius) * 0.75
    wedge = np.maximum(0.91 * abs(v) + 0.41 * u - 0.5 * radius, -u - 0.7 * radius)
    return _inside(np.choose(shape.astype(int), [square, ellipse, wedge]), size)[..., None]


def _badges(levels: Indices, size: int) -> Field:
    _, _, scale, shape, stripes, checks = _columns(levels)
    across, down = _grid(size)
    disc = np.hypot(across, down)
    square = 1.13 * np.maximum(abs(across), abs(down))
    diamond = 0.8 * (abs(across) + abs(down))
    outline = np.choose(shape.astype(int), [disc, square, diamond]) - (0.26 + 0.02 * scale)
    bands = np.cos(2 * np.pi / _STRIPE_PERIOD * _turned(across, down, stripes / 40)[0])
    board = np.cos(2 * np.pi / _CHECK_PERIOD * across) * np.cos(2 * np.pi / _CHECK_PERIOD * down)
    ground = (0.8 - 0.07 * checks * (1 + board) / 2)[..., None] * _HUES[levels[:, 0], None, None]
    badge = (0.75 + 0.25 * bands)[..., None] * _HUES[levels[:, 1], None, None]
    return np.asarray(ground + _inside(outline, size)[..., None] * (badge - ground))


def _columns(levels: Indices) -> Field:
    return levels.T.astype(np.float32)[..., None, None]


def _grid(size: int) -> tuple[Field, Field]:
    centres = (np.arange(size, dtype=np.float32) + 0.5) / size - 0.5
    return centres[None, None, :], centres[None, :, None]


def _turned(across: Field, down: Field, turns: Field) -> tuple[Field, Field]:
    cos, sin = np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)
    return cos * across + sin * down, cos * down - sin * across


def _inside(distance: Field, size: int) -> Field:
    """How much of each pixel is covered, from its distance outside the outline."""
    return np.asarray((0.5 - distance * size).clip(0, 1))


FAMILIES = {
    "sprites": Family(
        "Sprites", {"shape": 3, "scale": 6, "orientation": 40, "x": 32, "y": 32}, 1, _sprites
    ),
    "badges": Family(
        "Badges",
        {"ground_hue": 10, "object_hue": 10, "scale": 8, "shape": 3, "stripes": 10, "checks": 8},
        3,
        _badges,
    ),
}
