"""The learned shift: where a picture's content lies, so that the networks can see it centred.

A context's template says how its ink is spread. It is learned by aligning images with their own
mean, as a transformed mixture is (Frey and Jojic, 2003). Pictures wrap round, so a shift loses
nothing. Offsets are (down, across), in sides of the picture.
"""

from typing import Self

import torch
from torch import Tensor, nn

from everlearn._core.block import State
from everlearn._training.nn.state import restore_module

_CELLS = 16
_FLOOR = 0.02  # of an even spread; what a template expects where it has seen no ink
_SHARPNESS = 15.0  # of the softmax over shifts, whose fits span 1
_ROUNDS = 6
_FEWEST_IMAGES = 32  # fewer can be aligned by chance
_WORTH_SHIFTING = 0.7  # the most of the ink's variance that shifting along an axis may leave
_KINSHIP = 0.8  # of a new template's fit; an old one that reaches this lends its origin
_UNITS = 64  # of a code, in a side; as in the other dimensions, a unit is then about the error
_NO_DIMENSION = -1
_CHOICES = ((1, 1), (0, 0), (0, 1), (1, 0))  # of axes to shift along


class Shift(nn.Module):
    templates: Tensor
    """(contexts, cells, cells), each with a mean of 1."""
    moves: Tensor
    """(contexts, 2): whether a context's content moves along each axis."""
    places: Tensor
    """(contexts, 3, 2): the mean and the deviation of offsets, and the middle of their range."""
    dimensions: Tensor
    """The latent dimension that holds each axis."""

    def __init__(self, contexts: int = 0) -> None:
        super().__init__()
        blank = torch.zeros(contexts, _CELLS, _CELLS, dtype=torch.float32, device="cpu")
        self.register_buffer("templates", blank)
        self.register_buffer("moves", blank.new_zeros(contexts, 2).bool())
        self.register_buffer("places", blank.new_zeros(contexts, 3, 2))
        self.register_buffer("dimensions", blank.new_full((2,), _NO_DIMENSION).long())
        self._in_use = False  # kept off the device, so that a step reads nothing back

    @classmethod
    def from_state(cls, state: State) -> Self:
        shift = cls(len(state["moves"]))
        restore_module(shift, state)
        shift._in_use = bool(shift.moves.any())
        return shift

    def locate(self, pixels: Tensor) -> Tensor:
        """(N, 2) offsets from the template that fits best. Along a still axis they are 0."""
        fits = _fits(_ink(pixels), self.templates)
        down, across = (self.moves[..., None] | (_steps(fits, _CELLS) == 0)).unbind(1)
        best = fits.where(down[:, :, None] & across[:, None], -torch.inf).amax((2, 3)).argmax(1)
        chosen = best[:, None] == _steps(fits, len(self.templates))
        offsets, middle = _peaks((fits * chosen[..., None, None]).sum(1)), self.places[best, 2]
        return (middle + _wrapped(offsets - middle)) * self.moves[best]

    def split(self, pixels: Tensor, latents: int) -> tuple[Tensor, Tensor]:
        """The pictures centred, and codes that hold only their positions."""
        if not self._in_use:
            return pixels, pixels.new_zeros(pixels.shape[0], latents)  # exports take any count
        offsets = self.locate(pixels)
        return moved(pixels, -offsets).clamp(0, 1), _UNITS * offsets @ self.slots(latents)

    def put_back(self, pixels: Tensor, codes: Tensor) -> Tensor:
        """Centred pictures, at the positions that their `codes` hold."""
        if not self._in_use:
            return pixels
        return moved(pixels, codes @ self.slots(codes.shape[1]).T / _UNITS).clamp(0, 1)

    def draw(self, contexts: Tensor, noise: Tensor) -> Tensor:
        """Codes that hold only a position for each context, from normal `noise` of their shape."""
        if not self._in_use:
            return torch.zeros_like(noise)
        mean, deviation, _ = (_UNITS * self.places[contexts] @ self.slots(noise.shape[1])).unbind(1)
        return mean + deviation * noise

    def named_dimensions(self) -> dict[str, int]:
        """Those in use."""
        pairs = zip(("y", "x"), self.dimensions.tolist(), self.moves.any(0), strict=True)
        return {name: dimension for name, dimension, moves in pairs if moves}

    def slots(self, latents: int) -> Tensor:
        """(2, latents): 1 at each axis's dimension."""
        return (self.dimensions[:, None] == _steps(self.moves, latents)).float()

    def fit(self, pixels: Tensor, context: int, free: list[int]) -> None:
        """Learn the newest context's template. An axis that first moves takes a `free` one."""
        ink = _ink(pixels)
        offsets, fit = _align(ink, ink.mean(0))
        old_fits = _fits(ink, self.templates[:context]).amax((2, 3)).mean(0)
        is_kin = old_fits > _KINSHIP * fit
        if is_kin.any():
            offsets, _ = _align(ink, self.templates[old_fits.argmax()])
        moves, middle = _worth_shifting(pixels, ink, offsets), _mean_turn(offsets.T, 1)
        for kin in is_kin.nonzero().flatten():  # one place must keep one code
            moves |= self.moves[kin]
            middle = self.places[kin, 2].where(self.moves[kin], middle)
        free = [j for j in free if j not in self.dimensions]
        for axis in moves.nonzero().flatten().tolist():
            if self.dimensions[axis] == _NO_DIMENSION and free:
                self.dimensions[axis] = free.pop()
        moves &= self.dimensions != _NO_DIMENSION
        offsets = (middle + _wrapped(offsets - middle)) * moves
        rows = {
            "templates": _moved_ink(ink, -offsets).mean(0),
            "moves": moves,
            "places": torch.stack([offsets.mean(0), offsets.std(0, correction=0), middle]),
        }
        for name, row in rows.items():
            setattr(self, name, torch.cat([getattr(self, name)[:context], row[None]]))
        self._in_use = bool(self.moves.any())


def moved(pixels: Tensor, offsets: Tensor) -> Tensor:
    """Pictures, (N, C, H, W), each shifted by cubic interpolation (Keys, 1981)."""
    side = pixels.shape[-1]
    steps = _steps(pixels, side)
    gaps = side * _wrapped(steps / side - offsets[..., None]).abs()
    near, far = (1.5 * gaps - 2.5) * gaps**2 + 1, -0.5 * (gaps - 1) * (gaps - 2) ** 2
    taps = near.where(gaps < 1, far * (gaps < 2))
    down, across = taps[:, :, None, (steps[:, None] - steps) % side].unbind(1)
    return down @ pixels @ across.mT


def _ink(pixels: Tensor) -> Tensor:
    """(N, cells, cells), with a mean of 1: how far each place's colour is from the rim's."""
    side = pixels.shape[-1]
    rim = torch.cat([pixels[:, :, 0], pixels[:, :, -1], pixels[..., 0], pixels[..., -1]], 2).mean(2)
    gaps = (_steps(pixels, _CELLS)[:, None] + 0.5) / _CELLS - (_steps(pixels, side) + 0.5) / side
    pool = (1 - min(_CELLS, side) * gaps.abs()).relu()
    pool = pool / pool.sum(1, keepdim=True)
    ink = (pool @ (pixels - rim[..., None, None]) @ pool.T).abs().sum(1) + 1e-6
    return ink / ink.mean((1, 2), keepdim=True)


def _moved_ink(ink: Tensor, offsets: Tensor) -> Tensor:
    return moved(ink[:, None], offsets)[:, 0].relu()


def _fits(ink: Tensor, templates: Tensor) -> Tensor:
    """(N, templates, down, across): the ink's log likelihood over an even spread's, by shift."""
    steps = _steps(ink, _CELLS)
    raised = ink[:, (steps[:, None] + steps) % _CELLS].flatten(2)
    slid = (templates + _FLOOR).log()[:, :, (steps[:, None] - steps) % _CELLS].flatten(1, 2)
    return torch.einsum("ndp,kpa->nkda", raised, slid) / _CELLS**2


def _peaks(fits: Tensor) -> Tensor:
    """(N, 2) offsets, between whole shifts."""
    flat = fits.flatten(1)
    span = flat.amax(1, keepdim=True) - flat.amin(1, keepdim=True) + 1e-9
    shares = (_SHARPNESS * flat / span).softmax(1).view_as(fits)
    along = torch.stack([shares.sum(2), shares.sum(1)], 1)
    return _mean_turn(_steps(fits, _CELLS) / _CELLS, along)


def _align(ink: Tensor, template: Tensor) -> tuple[Tensor, Tensor]:
    """Offsets from a better template with the same origin, and their mean fit."""
    offsets = first = _peaks(_fits(ink, template[None])[:, 0])
    for _ in range(_ROUNDS):
        fits = _fits(ink, _moved_ink(ink, -offsets).mean(0)[None])[:, 0]
        offsets = _peaks(fits)
    return offsets + _mean_turn((first - offsets).T, 1), fits.amax((1, 2)).mean()


def _worth_shifting(pixels: Tensor, ink: Tensor, offsets: Tensor) -> Tensor:
    """For each axis, whether it makes the ink far more alike, and the pictures no less so."""

    def variance(maps: Tensor, *axes: int) -> Tensor:
        return moved(maps, -offsets * offsets.new_tensor(axes)).var(0, correction=0).mean()

    both, neither, *others = (variance(ink[:, None], *axes) for axes in _CHOICES)
    helps = both < _WORTH_SHIFTING * torch.stack(others).minimum(neither) - 1e-4
    harmless = variance(pixels, *helps.tolist()) < 1.01 * variance(pixels, 0, 0)
    return helps & harmless & (len(ink) >= _FEWEST_IMAGES)


def _mean_turn(turns: Tensor, weights: Tensor | float) -> Tensor:
    """The mean round a circle, along the last axis."""
    angles = 2 * torch.pi * turns
    sin, cos = ((weights * wave).sum(-1) for wave in (angles.sin(), angles.cos()))
    return torch.atan2(sin, cos) / (2 * torch.pi)


def _wrapped(turns: Tensor) -> Tensor:
    return turns - turns.round()


def _steps(like: Tensor, count: int) -> Tensor:
    return torch.arange(count, device=like.device)
