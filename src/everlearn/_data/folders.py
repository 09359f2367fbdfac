"""Class folders and flat folders."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from everlearn._core.errors import FileError, InputError, reason
from everlearn._data.dataset import Dataset
from everlearn._data.decode import HEIF_SUFFIXES
from everlearn._data.labels import tidy_label

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", *HEIF_SUFFIXES),
)
_JUNK_FOLDERS = (
    *("__MACOSX", "__pycache__", "@eaDir"),
    *("$RECYCLE.BIN", "System Volume Information", "lost+found"),
)
_SPLIT_NAMES = {
    "train": ("train", "training"),
    "test": ("test", "testing", "val", "valid", "validation"),
}
_SPLIT_ENDING = re.compile(r"[-_ ]?(set|data|images)$")
_NUMBER = re.compile(r"0*([0-9]+)")


def read_folder(root: Path, split: str, *, labelled: bool = True) -> Dataset:
    """Subfolders are classes. Without `labelled`, any layout of images will do."""
    loose, groups = scan(root)
    if not loose and (splits := split_folders(groups)):
        chosen = next((splits[name] for name in _SPLIT_NAMES[split] if name in splits), None)
        if chosen is None:
            other = next(iter(splits.values()))
            raise InputError(f"{root} has no {split} folder; to use {other}, pass that")
        del groups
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
    names = [tidy_label(folder.name) for folder in groups]
    labels = np.repeat(names, [len(files) for files in groups.values()])
    return Dataset(images=nested, labels=labels, ordered=False)


def scan(root: Path) -> tuple[list[Path], dict[Path, list[Path]]]:
    """The images directly in `root`, and those anywhere below each subfolder that has some."""
    loose, folders = _entries(root)
    groups = {folder: list(_images_below(folder, root)) for folder in folders}
    return loose, {folder: files for folder, files in groups.items() if files}


def split_folders(folders: Collection[Path]) -> dict[str, Path]:
    """By name, such as `train` or `val`; empty if the folders are classes."""
    by_name = {_SPLIT_ENDING.sub("", folder.name.lower()): folder for folder in folders}
    splits = {n: by_name[n] for names in _SPLIT_NAMES.values() for n in names if n in by_name}
    # "train" or "test" can be an honest class, but then it has other classes beside it.
    return splits if len(splits) > 1 or len(folders) == 1 else {}


def _images_below(top: Path, root: Path) -> Iterator[Path]:
    """Follows links, but enters no folder twice and none that leads back to `root`."""
    real_root, visited, waiting = root.resolve(), set(), [top]
    while waiting:
        folder = waiting.pop()
        if (real := folder.resolve()) in visited or real_root.is_relative_to(real):
            continue
        visited.add(real)
        files, children = _entries(folder)
        yield from files
        waiting += [
            child for child in reversed(children) if not real.is_relative_to(child.resolve())
        ]


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The image files and the subfolders, in natural order."""
    files, folders = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _JUNK_FOLDERS:
                    continue
                target = Path(entry) if entry.is_symlink() else entry
                if target.is_dir():
                    folders.append(entry.name)
                # A broken link counts, so that it is reported. A pipe would never end.
                elif entry.name.lower().endswith(IMAGE_SUFFIXES) and (
                    target.is_file() or not Path(entry).exists()
                ):
                    files.append(entry.name)
    except OSError as error:
        raise FileError(f"cannot read {folder}: {reason(error)}") from None
    return _in_natural_order(folder, files), _in_natural_order(folder, folders)


def _in_natural_order(folder: Path, names: list[str]) -> list[Path]:
    """Put `frame2` before `frame10`, by writing each number's length in front of it."""
    names.sort()
    names.sort(key=lambda name: _NUMBER.sub(lambda n: f"\0{len(n[1]):03}{n[1]}", name))
    return [folder / name for name in names]
