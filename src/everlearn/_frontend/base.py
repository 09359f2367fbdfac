"""The one way from what a caller passes to what a learner reads."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from tempfile import TemporaryFile
from typing import NamedTuple, Self

import numpy as np

from everlearn._core.arrays import Array
from everlearn._core.block import Block, Images, State, digests, join
from everlearn._data.decode import ImageSpec
from everlearn._data.feed import parts
from everlearn._data.images import ImagesLike, Pictures, as_pictures, sources_of, to_working_size
from everlearn._data.limits import check_unpacked_size
from everlearn._data.originals import with_originals, with_steady_ids
from everlearn._frontend.tokens import grid_of

_BYTES_AT_ONCE = 32 * 2**20
_MOST_TOKENS_IN_MEMORY = 2048  # images; a longer call's wait in a scratch file


class Views(NamedTuple):
    """A block's arrays that answers are made from, or tensors that an export can trace."""

    images: Array
    inputs: Array
    rows: Array | None
    tokens: Array | None = None


class FrontEnd(ABC):
    """Never changes once it is made, so threads and snapshots can share it.

    Attributes:
        spec: The size that pictures are decoded to; None if it takes no pictures.
        width: Of `Block.features`; 0 if networks read pixels.
        token_shape: Of one image's `Block.tokens`, if it gives any.
    """

    spec: ImageSpec | None
    width: int = 0
    token_shape: tuple[int, ...] | None = None
    keeps_originals = steadies_ids = has_motifs = False

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def row_width(self) -> int:
        """Of `Block.rows`; 0 if there are none."""
        return self.width

    @property
    def content_width(self) -> int:
        """How many leading columns of `Block.rows` the change tests read."""
        return self.row_width

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of its cells; none if it has no tokens and no `cells_of`."""
        return (
            grid_of(self.token_shape[0], self.spec.shape)
            if self.token_shape and self.spec
            else (0, 0)
        )

    def cells_of(self, images: Array) -> Array:
        """Tokens that are so quick to make from a block's images that no block carries them."""
        raise NotImplementedError

    def encode(self, images: ImagesLike) -> Block:
        return self.complete(self.read(images))

    def read_parts(self, images: ImagesLike) -> Iterator[Block]:
        """`read`, for images in any holder. One that is lazy is read a part at a time."""
        return (self.read(part.images) for part in parts(images))

    @abstractmethod
    def read(self, images: ImagesLike, originals: Pictures | None = None) -> Block:
        """All the work that can fail or is slow. A block that it has made passes through.

        `originals` are what `images` were decoded from, if that has been done already.
        """

    def giving_tokens(self, wanted: bool = True) -> Self:
        """One whose blocks have tokens, if it has any to give. By default they have none."""
        return self

    def keeping_originals(self) -> Self:
        """One whose blocks have the ids and the pictures that lessons keep."""
        twin = copy.copy(self)
        twin.keeps_originals = self.spec is not None
        return twin

    def steadying_ids(self) -> Self:
        """One whose ids do not depend on the form given, for less work than keeping originals."""
        twin = copy.copy(self)
        twin.steadies_ids = True
        return twin

    @abstractmethod
    def nothing(self) -> Block:
        """What `read` makes of no images."""

    def complete(self, block: Block) -> Block:
        """Add the features that are too large to hold for a whole call, and quick to make."""
        return block

    def record(self) -> State:
        """Its fields in the header of a model file."""
        return {}

    def state(self) -> State:
        """Its tensors in a model file."""
        return {}

    @abstractmethod
    def trace(self, batch: Array) -> Views:
        """`encode` in tensor operations alone, from a batch at the working size."""

    def backbone_graph(self) -> bytes:
        """The ONNX graph for which `trace` leaves a stand-in, if any. Ask before tracing."""
        return b""


class PixelFrontEnd(FrontEnd):
    """Pictures at the working size. Front ends that go on to features build on it."""

    spec: ImageSpec

    def __init__(self, spec: ImageSpec) -> None:
        self.spec = spec

    def read(self, images: ImagesLike, originals: Pictures | None = None) -> Block:
        if isinstance(images, Block):
            return images
        pictures = as_pictures(images)
        each = int(np.prod(self.nothing().images.shape[1:])) + 4 * self.width
        check_unpacked_size(f"a batch of {len(pictures):,} images", len(pictures) * each)
        block = self._whole(pictures) if len(pictures) else self.nothing()
        originals = pictures if originals is None else originals
        block = replace(block, sources=np.array(sources_of(originals), object))
        if self.steadies_ids:
            return with_steady_ids(block, originals, self.spec)
        return with_originals(block, originals, self.spec) if self.keeps_originals else block

    def nothing(self) -> Block:
        return self._block(np.empty((0, *self.spec.shape), np.uint8))

    def trace(self, batch: Array) -> Views:
        return Views(batch, batch, None)

    def _whole(self, pictures: Pictures) -> Block:
        if not self.token_shape or len(pictures) <= _MOST_TOKENS_IN_MEMORY:
            return join(self._in_parts(pictures))
        with TemporaryFile() as file:
            blocks = []
            for block in self._in_parts(pictures):
                file.write(np.asarray(block.tokens).data)
                blocks.append(replace(block, tokens=None))
            file.flush()
            tokens = np.memmap(file, np.int8, "r", shape=(len(pictures), *self.token_shape))
        return replace(join(blocks), tokens=tokens)

    def _in_parts(self, pictures: ImagesLike) -> Iterator[Block]:
        """Features are far smaller than the pixels behind them, which need not all be held."""
        size = max(1, _BYTES_AT_ONCE // self.spec.image_bytes)
        for start in range(0, len(pictures), size):
            yield self._block(to_working_size(pictures[start : start + size], self.spec))

    def _block(self, pixels: Images) -> Block:
        return Block(pixels, np.zeros(len(pixels), np.int64), ids=digests(pixels))
