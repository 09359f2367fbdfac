"""Class folders and flat folders."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from everlearn._core.errors import FileError, InputError, reason
from everlearn._data.dataset import Dataset
from everlearn._data.decode import HEIF_SUFFIXES

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", *HEIF_SUFFIXES),
)
_JUNK_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")
_SPLIT_FOLDERS = {
    "train": ("train", "training"),
    "test": ("test", "testing", "val", "valid", "validation"),
}


def read_folder(root: Path, split: str, *, labelled: bool = True) -> Dataset:
    """Subfolders are classes. Without `labelled`, any layout of images will do."""
    loose, folders = _entries(root)
    groups = {folder: list(_images_below(folder, (root.resolve(),))) for folder in folders}
    groups = {folder: files for folder, files in groups.items() if files}
    if not loose and (chosen := _split_folder(root, groups, split)):
        return read_folder(chosen, split, labelled=labelled)
    nested = [file for files in groups.values() for file in files]
    if not loose and not nested:
        raise InputError(f"{root} holds no images")
    if loose and nested and labelled:
        raise InputError(
            f"{root} holds both class folders and loose images, such as {loose[0].name}; "
            "move each loose image into a class folder, or out of the way"
        )
    if loose:
        return Dataset(images=loose + nested)
    # macOS stores accented names decomposed; the same class must match everywhere.
    names = [unicodedata.normalize("NFC", folder.name) for folder in groups]
    labels = np.repeat(names, [len(files) for files in groups.values()])
    return Dataset(images=nested, labels=labels, ordered=False)


def _split_folder(root: Path, groups: dict[Path, list[Path]], split: str) -> Path | None:
    """The folder for `split`, if `root` holds splits and not classes."""
    by_name = {folder.name.lower(): folder for folder in groups}
    splits = [name for names in _SPLIT_FOLDERS.values() for name in names if name in by_name]
    # "train" and "test" can be honest classes, but then they have other classes beside them.
    if not splits or (len(splits) < len(groups) and len(splits) < 2):
        return None
    for name in _SPLIT_FOLDERS[split]:
        if name in by_name:
            return by_name[name]
    raise InputError(f"{root} has no {split} folder; to use {by_name[splits[0]]}, pass that")


def _images_below(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):  # a link that loops
        return
    files, folders = _entries(folder)
    yield from files
    for child in folders:
        yield from _images_below(child, (*ancestors, real))


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The image files and the subfolders, in natural order."""
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not _is_junk(entry.name)]
    except OSError as error:
        raise FileError(f"cannot read {folder}: {reason(error)}") from None
    files, folders = [], []
    for entry in sorted(entries, key=lambda entry: _natural_order(entry.name)):
        path = folder / entry.name
        if path.is_dir() if entry.is_symlink() else entry.is_dir():
            folders.append(path)
        elif entry.name.lower().endswith(IMAGE_SUFFIXES) and not path.is_fifo():
            files.append(path)
    return files, folders


def _is_junk(name: str) -> bool:
    return name.startswith(".") or name in _JUNK_FOLDERS


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Put `frame2` before `frame10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name
