"""Blocks kept on disk, so that each image is read once and memory stays level."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

from everlearn._core.block import Block, Indices
from everlearn._core.errors import FileError, reason


class Spool:
    """Row `i` of a data set is record `i` of a scratch file. Sources are not kept."""

    def __init__(self, file: IO[bytes], folder: Path, like: Block) -> None:
        self._file, self._folder = file, folder
        arrays = {"images": like.images, "features": like.features, "ids": like.ids}
        fields = [(name, a.dtype, a.shape[1:]) for name, a in arrays.items() if a is not None]
        self._names, self.record = [name for name, *_ in fields], np.dtype(fields)

    def write(self, rows: Indices, block: Block) -> None:
        with _explained(self._folder):
            for place, row in enumerate(rows.tolist()):
                self._file.seek(row * self.record.itemsize)
                self._file.writelines(getattr(block, name)[place].tobytes() for name in self._names)
            self._file.flush()

    def read(self, rows: Indices) -> Block:
        content = bytearray()
        with _explained(self._folder):
            for row in rows.tolist():
                self._file.seek(row * self.record.itemsize)
                content += self._file.read(self.record.itemsize)
        records = np.frombuffer(content, self.record)
        arrays = {name: records[name].copy() for name in self._names}
        return Block(targets=np.zeros(len(rows), np.int64), **arrays)


@contextmanager
def open_spool(folder: Path, count: int, like: Block) -> Iterator[Spool | None]:
    """A spool that vanishes with the process, or None if it would take half the free space."""
    with _explained(folder):
        room = shutil.disk_usage(folder).free // 2
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    try:
        spool = Spool(file, folder, like)
        yield spool if count * spool.record.itemsize < room else None
    finally:
        with suppress(OSError):  # closing repeats a write that has failed
            file.close()


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot keep a scratch file in {folder}: {reason(error)}") from None
