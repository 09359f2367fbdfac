"""Keeping two writers off one model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from everlearn._core.errors import FileError, reason
from everlearn._core.files import remove_leftovers


@contextmanager
def exclusive(model: Path) -> Iterator[None]:
    """Hold the model's lock, which the system frees if the process dies."""
    target = Path(os.path.realpath(model))
    lock = FileLock(target.parent / f".{target.name}.lock")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise FileError(
            f"{model} is in use by another everlearn command, such as learn, edit or serve; "
            "try again when that has finished"
        ) from None
    except OSError as error:
        raise FileError(f"cannot write {model}: {reason(error)}") from None
    try:
        remove_leftovers(target)
        yield
    finally:
        lock.release()
