"""The forms that one image can have before it is decoded."""

import io
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from PIL import Image

from everlearn._core.errors import ImageFileError, InputError, reason
from everlearn._core.files import PathLike
from everlearn._data.limits import MAX_PARSED_BYTES, check_parsed_size, read_at_most


class Packed(ABC):
    """An image file that has no path of its own. `str` gives the name that errors call it by."""

    @abstractmethod
    def read(self) -> bytes: ...

    @property
    def source(self) -> str | None:
        return str(self)

    def size(self) -> int:
        return len(self.read())


@dataclass(frozen=True)
class InMemory(Packed):
    """A caller's bytes. Without a name, errors give their position in the call."""

    content: bytes = field(repr=False)
    name: str | None
    position: int

    def __str__(self) -> str:
        return self.name or f"image {self.position}"

    def read(self) -> bytes:
        return self.content

    @property
    def source(self) -> str | None:
        return self.name


ImageFile = PathLike | Packed
Picture = Image.Image | ImageFile


def source_of(picture: Picture) -> str | None:
    """The path or name that the image came with, if any."""
    if isinstance(picture, Packed):
        return picture.source
    if isinstance(picture, Image.Image):
        return _as_name(getattr(picture, "filename", None))
    return _as_name(picture)


def file_size(file: ImageFile) -> int:
    return file.size() if isinstance(file, Packed) else Path(file).stat().st_size


def open_file(file: ImageFile) -> IO[bytes]:
    return io.BytesIO(file.read()) if isinstance(file, Packed) else Path(file).open("rb")


def read_bytes(file: ImageFile) -> bytes:
    """The original, as it would be written to disk."""
    try:
        with open_file(file) as opened:
            return opened.read()
    except Exception as error:  # an archive's codecs raise many types on damaged data
        raise ImageFileError(f"cannot read {file}: {reason(error)}") from None


def from_file_object(file: Any, position: int) -> InMemory:
    """The whole of the file, which is left open and, if it can seek, where it stood."""
    name = _as_name(getattr(file, "name", None))
    try:
        if isinstance(file.read(0), str):
            raise InputError('it is open as text; open it with "rb"')
        if can_seek := hasattr(file, "seekable") and file.seekable():
            place = file.tell()
            file.seek(0)
        content = read_at_most(file, MAX_PARSED_BYTES + 1)
        if can_seek:
            file.seek(place)
        check_parsed_size("it", len(content))
    except (OSError, ValueError, TypeError) as error:
        is_write_only = isinstance(error, io.UnsupportedOperation)
        cause = "it is not open for reading" if is_write_only else reason(error)
        raise ImageFileError(f"cannot read {name or f'image {position}'}: {cause}") from None
    return InMemory(bytes(content), name, position)


def _as_name(name: object) -> str | None:
    """A file object's name may also be a descriptor's number."""
    return (os.fsdecode(name) or None) if isinstance(name, str | bytes | os.PathLike) else None
