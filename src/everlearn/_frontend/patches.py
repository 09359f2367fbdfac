"""Features that need no download and no data: responses to a dictionary of small patches.

After Coates, Lee and Ng, "An Analysis of Single-Layer Networks in Unsupervised Feature Learning"
(2011): whitened patches, spherical k-means, a soft threshold and pooling. Unlike theirs, patches
keep their mean, so colour counts; whitening drops the faintest directions; and regions overlap.

The patches that it learns from are synthetic. On CIFAR-100 they classify as well as real ones, and
a dictionary made of them cannot be spoiled by a stream's first images, nor reveal them.
"""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from everlearn._core.block import State
from everlearn._core.seeds import generator

_LARGEST_SIDE = 32
_DIRECTIONS = 32  # kept by the whitening
_NOISE_VARIANCE = 1e-3  # of pixels in 0..1; whitening does not amplify what is fainter
_SOFTENING = 10.0  # added to a patch's squared length, so that flat patches stay weak
_THRESHOLD = 0.1
_REGIONS = 3  # along each side
_PAIRS_PER_FACING = 8
_FLOOR = 1e-4  # keeps the root from magnifying rounding errors near zero

_PATCHES = 4096
_ROUNDS = 8
_GROUP = 4


class PatchDictionary:
    """Maps bytes, (N, H, W, C), to float32 features, (N, width), on the CPU."""

    def __init__(self, whitening: Tensor, offset: Tensor, atoms: Tensor) -> None:
        self._whitening = whitening.contiguous()  # (directions, C, side, side)
        self._offset = offset
        self._atoms = atoms.contiguous()  # (directions, atoms), of unit length
        self.width = 2 * atoms.shape[1] * _REGIONS**2

    @classmethod
    def learn(cls, image_side: int, channels: int, atoms: int, seed: int) -> Self:
        rng = generator(seed, "patches")
        whitening, offset, whitened = _whiten(_synthetic_patches(image_side, channels, rng))
        return cls(whitening, offset, _spherical_k_means(_soften(whitened), atoms, rng))

    def __call__(self, images: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._features(images)
        # Kernels are chosen by shape, so groups of one size make an image's features the same to
        # the bit in any batch. Small groups also keep the maps in the processor's cache.
        features = torch.empty(len(images), self.width, dtype=torch.float32, device="cpu")
        for start in range(0, len(images), _GROUP):
            group = images[start : start + _GROUP]
            count = len(group)
            if count < _GROUP:
                group = functional.pad(group, (0, 0, 0, 0, 0, 0, 0, _GROUP - count))
            features[start : start + count] = self._features(group)[:count]
        return features

    def _features(self, images: Tensor) -> Tensor:
        return (self._by_region(self._patches(images)).flatten(1) + _FLOOR).sqrt()

    def _patches(self, images: Tensor) -> Tensor:
        """(N, rows, columns, directions)."""
        maps = functional.conv2d(_reduce(images).permute(0, 3, 1, 2), self._whitening, self._offset)
        return _soften(maps.permute(0, 2, 3, 1))

    def _by_region(self, patches: Tensor) -> Tensor:
        """(N, 2 signs, atoms, regions, regions): how far responses pass the threshold."""
        responses = (patches @ self._atoms).permute(0, 3, 1, 2)
        # relu(x - t) is max(x, t) - t, and t can be taken off after pooling.
        above = _pool(responses.clamp(min=_THRESHOLD))
        below = _pool(responses.clamp_(max=-_THRESHOLD))
        return torch.stack([above, -below], dim=1) - _THRESHOLD

    def state(self) -> State:
        return {"whitening": self._whitening, "offset": self._offset, "atoms": self._atoms}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**{name: torch.as_tensor(values).clone() for name, values in state.items()})


class MirroredDictionary(PatchDictionary):
    """For telling classes apart, which seldom turns on which way a thing faces.

    The second half of the atoms are the mirror images of the first. Most such pairs share their
    columns, which leaves room for many more `textures`: atoms that are pooled over the whole image.
    """

    def __init__(self, whitening: Tensor, offset: Tensor, atoms: Tensor, textures: Tensor) -> None:
        super().__init__(whitening, offset, atoms)
        self._textures = textures.contiguous()
        pairs = atoms.shape[1] // 2
        self._facing = -(-pairs // _PAIRS_PER_FACING)  # these tell a b from a d
        self.width = 2 * (pairs + self._facing) * _REGIONS**2 + 2 * textures.shape[1]

    @classmethod
    def learn(cls, image_side: int, channels: int, atoms: int, seed: int) -> Self:
        rng = generator(seed, "patches")
        patches = _synthetic_patches(image_side, channels, rng)
        whitening, offset, whitened = _whiten(np.concatenate([patches, patches[..., ::-1]]))
        plain, flipped = whitened.double().chunk(2)
        mirror = torch.linalg.solve(plain.T @ plain, plain.T @ flipped).float()
        rows = _soften(plain.float())
        placed, textures = (
            _spherical_k_means(rows, count, rng) for count in (atoms // 2, 2 * atoms)
        )
        return cls(whitening, offset, *(torch.cat([a, mirror @ a], 1) for a in (placed, textures)))

    def _features(self, images: Tensor) -> Tensor:
        patches = self._patches(images)
        plain, mirrored = self._by_region(patches).chunk(2, dim=2)
        mirrored, facing = mirrored.flip(4), self._facing
        shared = (plain[:, :, facing:] + mirrored[:, :, facing:]) / 2
        placed = torch.cat([plain[:, :, :facing], mirrored[:, :, :facing], shared], dim=2)
        overall = self._overall(patches[:, ::2, ::2].flatten(1, 2))
        return (torch.cat([placed.flatten(1), overall], dim=1) + _FLOOR).sqrt()

    def _overall(self, patches: Tensor) -> Tensor:
        """For each sign and pair, the mean and the root mean square of the excess."""
        # With the patches last, the sums run along memory.
        responses, count = self._textures.T @ patches.transpose(1, 2), 2 * patches.shape[1]
        columns = []
        for excess in ((responses - _THRESHOLD).relu_(), responses.add_(_THRESHOLD).clamp_(max=0)):
            sums = torch.stack([excess.sum(2), torch.linalg.vector_norm(excess, dim=2).square()])
            mean, square = sums.unflatten(2, (2, -1)).sum(2).abs() / count
            # Not a sum: the ONNX optimiser takes so small a term for zero, and drops it.
            columns += [mean, square.clamp(min=_FLOOR**2).sqrt()]
        return torch.cat(columns, dim=1)

    def state(self) -> State:
        return {**super().state(), "textures": self._textures}


def _whiten(patches: NDArray[np.float32]) -> tuple[Tensor, Tensor, Tensor]:
    """The kernels and offsets that whiten patches of bytes, and what they make of these."""
    rows = torch.from_numpy(patches.reshape(len(patches), -1)).double() / 255
    variances, axes = torch.linalg.eigh(rows.T.cov())
    whitening = (axes / (variances + _NOISE_VARIANCE).sqrt())[:, -_DIRECTIONS:]
    offset = -rows.mean(0) @ whitening
    kernels = (whitening.T / 255).float().reshape(-1, *patches.shape[1:])
    return kernels, offset.float(), (rows @ whitening + offset).float()


def _soften(whitened: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(whitened, dim=-1, keepdim=True)
    return whitened * (lengths.square() + _SOFTENING).rsqrt()


def _reduce(images: Tensor) -> Tensor:
    """Floats in 0..255, (N, H, W, C), with long sides averaged down."""
    pixels = images.float().contiguous()
    _, height, width, channels = images.shape
    if height > _LARGEST_SIDE:
        pixels = (_area_matrix(height) @ pixels.flatten(2)).unflatten(2, (width, channels))
    if width > _LARGEST_SIDE:
        pixels = (pixels.transpose(2, 3) @ _area_matrix(width).T).transpose(2, 3).contiguous()
    return pixels


def _area_matrix(side: int) -> Tensor:
    """Each pixel's weight in each reduced pixel, (_LARGEST_SIDE, side)."""
    step = side / _LARGEST_SIDE
    starts, pixels = step * np.arange(_LARGEST_SIDE)[:, None], np.arange(side)
    overlaps = np.minimum(starts + step, pixels + 1) - np.maximum(starts, pixels)
    return torch.from_numpy((overlaps.clip(min=0) / step).astype(np.float32))


def _pool(maps: Tensor) -> Tensor:
    """Means over regions of two cells by two, so that neighbouring regions overlap by half."""
    steps = [side // (_REGIONS + 1) for side in maps.shape[2:]]
    cell = [side - _REGIONS * step for side, step in zip(maps.shape[2:], steps, strict=True)]
    return functional.avg_pool2d(functional.avg_pool2d(maps, cell, steps), 2, 1)


def _synthetic_patches(
    image_side: int, channels: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Soft edges and bars laid over one another, mostly faint and grey, as in photographs."""
    count, side = _PATCHES, 5 if image_side >= 16 else 3

    def colours(spread: float) -> NDArray[np.float64]:
        grey, hue = rng.normal(size=(count, 1, 1, 1)), rng.normal(size=(count, channels, 1, 1))
        return spread * (grey + 0.3 * hue)

    rows, columns = np.indices((side, side)) - side // 2
    patches = 128 + colours(45)
    for _ in range(3):
        angle, place, breadth, sharpness = rng.random((4, count, 1, 1, 1))
        across = rows * np.cos(2 * np.pi * angle) + columns * np.sin(2 * np.pi * angle)
        across += side * (place - 0.5)
        inside = np.minimum(across, 1 + side * breadth**2 - across)
        strength = rng.exponential(size=angle.shape)
        patches = patches + strength * colours(16) * np.tanh((0.5 + 2 * sharpness) * inside)
    return np.asarray(patches.clip(0, 255), np.float32)


def _spherical_k_means(rows: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Columns of unit length. A row and its negative belong to the same one."""
    atoms = functional.normalize(torch.from_numpy(rng.normal(size=(count, rows.shape[1]))).float())
    for _ in range(_ROUNDS):
        nearest = torch.from_numpy((rows @ atoms.T).abs_().numpy().argmax(1))
        responses = (rows * atoms[nearest]).sum(1, keepdim=True)
        # The old atom stays in the sum, which keeps one that drew no row.
        atoms = functional.normalize(atoms.index_add(0, nearest, rows * responses))
    return atoms.T
