"""Decoded images kept on disk, so that each file is decoded once and memory stays level."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

from everlearn._core.block import Images, Indices
from everlearn._core.errors import FileError, reason
from everlearn._data.decode import ImageSpec


class Spool:
    """Row `i` of a data set stands at place `i` of a scratch file."""

    def __init__(self, file: IO[bytes], folder: Path, shape: ImageSpec) -> None:
        self._file, self._folder, self._shape = file, folder, shape

    def write(self, rows: Indices, images: Images) -> None:
        with _explained(self._folder):
            for row, image in zip(rows.tolist(), images, strict=True):
                self._file.seek(row * self._shape.image_bytes)
                self._file.write(image.tobytes())
            self._file.flush()

    def read(self, rows: Indices) -> Images:
        (side, _, channels), content = self._shape.shape, bytearray()
        with _explained(self._folder):
            for row in rows.tolist():
                self._file.seek(row * self._shape.image_bytes)
                content += self._file.read(self._shape.image_bytes)
        return np.frombuffer(content, np.uint8).reshape(len(rows), side, side, channels)


@contextmanager
def open_spool(folder: Path, count: int, shape: ImageSpec) -> Iterator[Spool | None]:
    """A spool that vanishes with the process, or None if it would take half the free space."""
    with _explained(folder):
        fits = count * shape.image_bytes < shutil.disk_usage(folder).free // 2
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    try:
        yield Spool(file, folder, shape) if fits else None
    finally:
        with suppress(OSError):  # closing repeats a write that has failed
            file.close()


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot keep a scratch file in {folder}: {reason(error)}") from None
