"""Writing a file so that it appears whole or not at all."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from everlearn._core.errors import EverlearnError, FileError, reason

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once it is complete and on disk."""
    target = Path(os.path.realpath(path))  # write through a symbolic link, not over it
    if target.exists() and not target.is_file():
        raise FileError(f"cannot write {path}: it is not a regular file")
    partial = target.parent / _partial_name(target.name, secrets.token_hex(4))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
        _sync_folder(target.parent)
    except EverlearnError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {path}: {reason(error)}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: PathLike, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def remove_leftovers(target: Path) -> None:
    """Delete what killed writers left beside `target`. Only for whoever holds its lock."""
    for partial in target.parent.glob(_partial_name(glob.escape(target.name), "?" * 8)):
        with suppress(OSError):
            partial.unlink()


def _partial_name(name: str, tag: str) -> str:
    return f".{name}.{tag}.part"


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network drives cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
