"""Reading the DATA argument, a few images at a time."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from everlearn._cli import terminal
from everlearn._core.block import Images, Indices
from everlearn._core.errors import ImageFileError, InputError
from everlearn._data.dataset import Dataset
from everlearn._data.decode import ImageSpec, natural_shape
from everlearn._data.images import (
    LARGEST_AUTOMATIC_SIDE,
    Pictures,
    decode_each,
    shape_for,
    to_working_size,
    working_shape,
)
from everlearn._data.labels import Label
from everlearn._data.limits import check_unpacked_size
from everlearn._data.sources import open_source
from everlearn._nn.process_group import SINGLE_PROCESS, ProcessGroup

_IMAGES_PER_BATCH = 1024
_BYTES_PER_BATCH = 32 * 2**20


@dataclass(frozen=True)
class Source:
    """Under several ranks, each decodes a share of the files and all receive every image."""

    data: str
    split: str
    data_dir: Path | None
    skip_bad: bool
    ranks: ProcessGroup = SINGLE_PROCESS

    def open(self, *, labelled: bool) -> Dataset:
        return open_source(
            self.data,
            self.split,
            self.data_dir,
            labelled=labelled,
            missing_ok=self.skip_bad,
            progress=terminal.progress,
        )

    def batches(
        self, dataset: Dataset, shape: ImageSpec, title: str
    ) -> Iterator[tuple[Indices, Images]]:
        """The readable images at the working size, in order, with their rows in `dataset`."""
        size = min(_IMAGES_PER_BATCH, _BYTES_PER_BATCH // shape.image_bytes)
        readable = 0
        with terminal.progress(title, len(dataset)) as advance:
            for start in range(0, len(dataset), size):
                pictures = dataset.images[start : start + size]
                places, images = self._readable(pictures, shape)
                if len(places):
                    yield start + places, images
                readable += len(places)
                advance(len(pictures))
        with self.ranks.sync_errors():
            if not readable:
                raise InputError(f"no image in {self.data} can be read")

    def decode(self, dataset: Dataset, shape: ImageSpec) -> tuple[Dataset, list[str]]:
        """All the readable images at once, and a name for each."""
        with self.ranks.sync_errors():
            check_unpacked_size(self.data, len(dataset) * shape.image_bytes)
        batches = zip(*self.batches(dataset, shape, "Reading"), strict=True)
        rows, images = (np.concatenate(parts) for parts in batches)
        return replace(dataset.select(rows), images=images), self.names(dataset, rows)

    def names(self, dataset: Dataset, rows: Indices) -> list[str]:
        if isinstance(dataset.images, list):
            return [str(dataset.images[row]) for row in rows]
        return [f"{self.data}#{row}" for row in rows]

    def _readable(self, pictures: Images | list[Path], shape: ImageSpec) -> tuple[Indices, Images]:
        if not isinstance(pictures, list):
            return np.arange(len(pictures)), resized(pictures, shape, self.ranks)
        images, shares = {}, self.ranks.divide(partial(decode_quietly, shape=shape), pictures)
        with self.ranks.sync_errors():
            for place, outcome in enumerate(chain(*shares)):
                if not isinstance(outcome, ImageFileError):
                    images[place] = outcome
                elif self.skip_bad:
                    terminal.note(f"skipped: {outcome}")
                else:
                    raise ImageFileError(f"{outcome}; --skip-bad goes on without such files")
        return np.array([*images]), np.array([*images.values()])


def is_ready(pictures: Pictures | list[Path], shape: ImageSpec) -> bool:
    """Whether they are pixels at the working size already."""
    side, _, channels = shape.shape
    return isinstance(pictures, np.ndarray) and pictures.shape[1:] == (side, side, channels)


def resized(pictures: Pictures, shape: ImageSpec, ranks: ProcessGroup) -> Images:
    """`to_working_size`, with the work divided among the ranks."""
    if ranks.size == 1 or is_ready(pictures, shape):
        return to_working_size(pictures, shape)
    return np.concatenate(ranks.divide(partial(to_working_size, shape=shape), pictures))


def decode_quietly(
    files: Sequence[Path], shape: ImageSpec
) -> list[NDArray[np.uint8] | ImageFileError]:
    """Pillow's warnings name no file, and whatever matters also comes as an error."""
    with warnings.catch_warnings(action="ignore"):
        return list(decode_each([*files], shape))


def shape_of(pictures: Images | list[Path], side: int | None, channels: int | None) -> ImageSpec:
    """The working size, from the headers of as few files as will settle it."""
    if not isinstance(pictures, list):
        return working_shape(pictures, side, channels)
    shape = shape_for([ImageSpec(1, 1)], side, channels)
    largest = ImageSpec(side or LARGEST_AUTOMATIC_SIDE, channels or 3)
    with warnings.catch_warnings(action="ignore"):
        for file in pictures:
            if shape == largest:
                break
            try:
                shape = shape_for([shape, natural_shape(file)], side, channels)
            except ImageFileError:
                continue  # decoding meets it again, and reports it
    return shape


def match_labels(labels: Sequence[Label], classes: Sequence[Label]) -> list[Label]:
    """Classes match by name: the folder `7` is the class 7 of a model that learned numbers."""
    if not classes:
        return list(labels)
    if isinstance(classes[0], str):
        return [str(label) for label in labels]
    return [_as_number(label) for label in labels]


def _as_number(label: Label) -> Label:
    try:
        return int(label) if str(int(label)) == label and abs(int(label)) < 2**63 else label
    except ValueError:
        return label
