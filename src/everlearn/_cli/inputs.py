"""Reading the DATA argument: every image is decoded before any model is touched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from everlearn._cli import terminal
from everlearn._core.errors import ImageFileError, InputError
from everlearn._data.dataset import Dataset
from everlearn._data.decode import Shape, natural_shape
from everlearn._data.images import decode_each, shape_for, to_working_size, working_shape
from everlearn._data.labels import Label
from everlearn._data.limits import check_unpacked_size
from everlearn._data.sources import open_source


@dataclass(frozen=True)
class Source:
    data: str
    split: str
    data_dir: Path | None
    skip_bad: bool

    def open(self, *, labelled: bool) -> Dataset:
        return open_source(self.data, self.split, self.data_dir, labelled=labelled)

    def decode(
        self, dataset: Dataset, side: int | None, channels: int | None
    ) -> tuple[Dataset, list[str]]:
        """The readable images at the working size, and a name for each."""
        files = dataset.images
        if isinstance(files, np.ndarray):
            images = to_working_size(files, working_shape(files, side, channels))
            return replace(dataset, images=images), [f"{self.data}#{i}" for i in range(len(files))]

        shape = Shape(side, channels) if side and channels else _shape_of(files, side, channels)
        size = (len(files), shape.side, shape.side, shape.channels)
        check_unpacked_size(self.data, int(np.prod(size)))
        images, good = np.empty(size, np.uint8), list[int]()
        with terminal.progress("Reading", len(files)) as advance:
            for row, outcome in enumerate(decode_each([*files], shape)):
                if not isinstance(outcome, ImageFileError):
                    images[len(good)] = outcome
                    good.append(row)
                elif self.skip_bad:
                    terminal.note(f"skipped: {outcome}")
                else:
                    raise ImageFileError(f"{outcome}; --skip-bad goes on without such files")
                advance(1)
        if not good:
            raise InputError(f"no image in {self.data} can be read")
        return replace(dataset.select(good), images=images[: len(good)]), [
            str(files[i]) for i in good
        ]


def _shape_of(files: Sequence[Path], side: int | None, channels: int | None) -> Shape:
    shapes = [Shape(1, 1)]
    for file in files:
        try:
            shapes.append(natural_shape(file))
        except ImageFileError:
            continue  # decoding meets it again, and reports it
    return shape_for(shapes, side, channels)


def match_labels(labels: Sequence[Label], classes: Sequence[Label]) -> list[Label]:
    """Classes match by name: the folder `7` is the class 7 of a model that learned numbers."""
    if not classes:
        return list(labels)
    if isinstance(classes[0], str):
        return [str(label) for label in labels]
    return [_as_number(label) for label in labels]


def _as_number(label: Label) -> Label:
    try:
        return int(label) if str(int(label)) == label else label
    except ValueError:
        return label
