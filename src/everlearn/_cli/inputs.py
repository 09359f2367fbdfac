"""From the DATA argument to blocks of a model's front end, a few images at a time."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from everlearn._cli import terminal
from everlearn._core.block import Block, Indices, join, key_of
from everlearn._core.errors import ImageFileError, InputError
from everlearn._data.columns import Columns
from everlearn._data.dataset import Dataset, sample_of
from everlearn._data.images import (
    ImagesLike,
    Pictures,
    decode_each,
)
from everlearn._data.labels import Label, respell
from everlearn._data.limits import check_unpacked_size
from everlearn._data.pictures import read_bytes
from everlearn._frontend.base import FrontEnd
from everlearn._frontend.choice import AUTO
from everlearn._frontend.names import USUAL_BACKBONE
from everlearn._frontend.photographs import PHOTOGRAPH_SIDE, are_at_least
from everlearn._learner.classifier import Classifier
from everlearn._learner.internals import front_end_of, lesson_reader
from everlearn._learner.model import Model
from everlearn._research.datasets.named import open_data

_SPOT_CHECKS = 16
_IMAGES_PER_BATCH = 1024
_BYTES_PER_BATCH = 32 * 2**20

Divide = Callable[[Callable[[Any], Any], Any], list[Any]]
"""Applies a function to consecutive runs of some rows, perhaps in several processes."""


@dataclass(frozen=True)
class Source:
    data: str
    split: str
    data_dir: Path | None
    skip_bad: bool
    path_column: str | None = None
    label_column: str | None = None
    label: str | None = None
    """Of every image, whatever its folder or its table says."""
    divide: Divide = lambda work, rows: [work(rows)]

    def __post_init__(self) -> None:
        if self.label is not None and (self.label_column or not self.label.strip()):
            raise InputError("--label needs a name, and takes the place of --label-column")

    def open(self, *, labelled: bool) -> Dataset:
        """Says what it found. Without `labelled`, faults in labels are let pass."""
        dataset = open_data(
            self.data,
            self.split,
            self.data_dir,
            labelled=labelled and not self.label,
            missing_ok=self.skip_bad,
            progress=terminal.progress,
            columns=Columns(self.path_column, self.label_column, needs_label=True),
        )
        if labelled and self.label_column and dataset.labels is None:
            raise InputError(f"{self.data} has no table with the column {self.label_column}")
        if self.label:
            dataset = replace(dataset, labels=np.full(len(dataset), self.label, object))
        for line in (f"Found {dataset.summary()}.", *dataset.notes):
            terminal.note(line)
        return dataset

    def open_for(self, model: Model[Any]) -> Dataset:
        return self.labelled_for(model, self.open(labelled=isinstance(model, Classifier)))

    def labelled_for(self, model: Model[Any], dataset: Dataset) -> Dataset:
        """With labels as `model` knows them, or with none if it takes none."""
        if not isinstance(model, Classifier):
            if self.label:
                raise InputError(f"{model.method} learns without labels, so it takes no --label")
            return replace(dataset, labels=None)
        if dataset.labels is None:
            raise InputError(
                f"{self.data} has no labels, which {model.method} needs here; "
                "put the images in one folder for each class, or teach them with --label"
            )
        labels = match_labels(dataset.labels.tolist(), model.classes_.tolist())
        return replace(dataset, labels=np.array(labels, object))

    def blocks(
        self, dataset: Dataset, front_end: FrontEnd, title: str
    ) -> Iterator[tuple[Indices, Block]]:
        """The readable images, in order, with their rows in `dataset`."""
        assert front_end.spec
        size, found = min(_IMAGES_PER_BATCH, _BYTES_PER_BATCH // front_end.spec.image_bytes), False
        with terminal.progress(title, len(dataset)) as advance:
            for start in range(0, len(dataset), size):
                pictures = dataset.images[start : start + size]
                places, block = self.read(pictures, front_end)
                if len(block):
                    found = True
                    yield start + places, block
                advance(len(pictures))
        if not found:
            raise InputError(f"no image in {self.data} can be read")

    def read(self, pictures: Pictures, front_end: FrontEnd) -> tuple[Indices, Block]:
        """The readable ones, and their places among `pictures`."""
        if is_ready(pictures, front_end):
            return np.arange(len(pictures)), front_end.read(pictures)
        shares = self.divide(partial(_read_share, front_end, self.skip_bad), pictures)
        faults = [fault for _, own in shares for fault in own]
        for fault in filter(None, faults):
            terminal.note(f"skipped: {fault}")
        return np.flatnonzero([not fault for fault in faults]), join(block for block, _ in shares)

    def read_all(self, dataset: Dataset, front_end: FrontEnd) -> Dataset:
        """With a `Block` in place of the images, which a model then need not read again."""
        each = np.prod(front_end.nothing().images.shape[1:]) + 4 * front_end.width
        each += np.prod(front_end.token_shape or 0)
        check_unpacked_size(self.data, len(dataset) * int(each))
        read = self.blocks(dataset, front_end, "Reading")
        rows, blocks = zip(*read, strict=True)
        images: ImagesLike = join(blocks)
        return replace(dataset.select(np.concatenate(rows)), images=images)

    def names(self, rows: Indices, block: Block) -> list[str]:
        return [name or f"{self.data}#{row}" for row, name in zip(rows, block.sources, strict=True)]


def is_ready(pictures: Pictures, front_end: FrontEnd) -> bool:
    """Whether they are the very pixels that a block would hold, and it holds no more."""
    like = front_end.nothing()
    same = isinstance(pictures, np.ndarray) and pictures.shape[1:] == like.images.shape[1:]
    return same and like.features is None and not front_end.keeps_originals


def spot_check(dataset: Dataset) -> list[int]:
    """Digests of a few images or their files. Ranks share all other reading among them."""
    digests = []
    for one in sample_of(dataset, _SPOT_CHECKS).images:
        with suppress(ImageFileError):  # the reading proper names it
            content = one.tobytes() if isinstance(one, np.ndarray | Image) else read_bytes(one)
            digests.append(key_of(content))
    return digests


def _read_share(front_end: FrontEnd, skip_bad: bool, pictures: Pictures) -> tuple[Block, list[str]]:
    """And for each picture, why it was left out, if it was."""
    if not (skip_bad and isinstance(pictures, list)):
        try:
            with warnings.catch_warnings(action="ignore"):
                return front_end.read(pictures), [""] * len(pictures)
        except ImageFileError as error:
            raise ImageFileError(f"{error}; --skip-bad goes on without such files") from None
    outcomes = decode_quietly(pictures, front_end)
    faults = [str(one) if isinstance(one, ImageFileError) else "" for one in outcomes]
    sound = [place for place, fault in enumerate(faults) if not fault]
    pixels: ImagesLike = np.array([outcomes[place] for place in sound]) if sound else []
    return front_end.read(pixels, [pictures[place] for place in sound]), faults


def decode_quietly(files: list[Any], front_end: FrontEnd) -> list[NDArray[Any] | ImageFileError]:
    """Pillow's warnings name no file, and whatever matters also comes as an error."""
    assert front_end.spec
    with warnings.catch_warnings(action="ignore"):
        return list(decode_each(files, front_end.spec))


def front_end_for(
    model: Model[Any], first: Pictures | None = None, *, lessons: bool = False
) -> FrontEnd:
    """The model's own. A new model's is sized for `first`, where settings allow.

    `lessons` is for images that are to be taught, or looked for among the taught ones.
    """
    if model.settings.get("backbone") == "vectors":
        raise InputError('a model with backbone="vectors" reads no images; use it from Python')
    if first is not None:
        announce_backbone(model.settings, first)
    with warnings.catch_warnings(action="ignore"):
        return (lesson_reader if lessons else front_end_of)(model, first)


def announce_backbone(settings: Mapping[str, Any], first: Pictures) -> None:
    """Before the wait for its download."""
    if settings.get("backbone") == AUTO and are_at_least(PHOTOGRAPH_SIDE, first):
        terminal.note(f"These are photographs, for {USUAL_BACKBONE}, which is downloaded once.")


def match_labels(labels: Sequence[Label], classes: Sequence[Label]) -> list[Label]:
    """Classes match by name: the folder `7` is the class 7 of a model that learned numbers."""
    if not classes:
        return list(labels)
    if not isinstance(classes[0], str):
        return [*map(_as_number, labels)]
    # A table's cells lose the spaces around them.
    spaced = {str(known).strip(): known for known in classes} | {str(k): k for k in classes}
    return [spaced.get(name, name) for name in respell(map(str, labels), spaced)]


def check_learnable(matched: Sequence[Label], classes: Sequence[Label], origin: object) -> None:
    if classes and (odd := [x for x in matched if type(x) is not type(classes[0])]):
        raise InputError(f"the model's classes are numbers, but {origin} has {odd[0]!r}")


def _as_number(label: Label) -> Label:
    try:
        return int(label) if str(int(label)) == label and abs(int(label)) < 2**63 else label
    except ValueError:
        return label
