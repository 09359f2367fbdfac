"""Reading data sets, and rendering the Rooms scenes."""

from typing import Literal

from everlearn._core.files import PathLike
from everlearn._data.dataset import Dataset
from everlearn._data.rooms import ROOM_FACTORS, render_rooms
from everlearn._data.sources import open_source

__all__ = ["ROOM_FACTORS", "Dataset", "load", "render_rooms"]


def load(
    source: PathLike,
    split: Literal["train", "test"] = "train",
    *,
    data_dir: PathLike | None = None,
    download: bool = True,
) -> Dataset:
    """Read anything that the command line takes as DATA.

    Args:
        source: A folder of class folders, a flat folder, a folder with `metadata.csv` or
            `metadata.jsonl`, a zip or tar archive of one, a CSV manifest, a video, an `.npz`, or
            a name: `mnist`, `fashion-mnist`, `cifar10`, `cifar100`, `digits` or `rooms`.
        split: The part to read, where the source has both.
        data_dir: Where to look first for a named set, before `EVERLEARN_DATA` and the cache.
        download: Whether to fetch a named set that is nowhere to be found.
    """
    return open_source(source, split, data_dir, download=download)
