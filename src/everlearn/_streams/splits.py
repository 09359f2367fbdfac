"""Cutting a data set into the phases of a stream. A learner is given the images, never the cuts."""

from collections.abc import Sequence

import numpy as np

from everlearn._core.block import Indices
from everlearn._core.seeds import generator
from everlearn._data.dataset import Dataset
from everlearn._data.labels import Label
from everlearn._data.rooms import all_levels, rooms_dataset


def class_split(data: Dataset, order: Sequence[Label], steps: int) -> list[Dataset]:
    """One phase for each of `steps` equal runs of the classes in `order`."""
    groups = np.array_split(np.asarray(order), steps)
    return [data.select(np.isin(np.asarray(data.labels), group)) for group in groups]


def floor_split(size: int) -> tuple[Dataset, Dataset]:
    """CUDOS's split, on Rooms: red floors and walls, then the other nine floors."""
    levels = all_levels()
    levels = levels[levels[:, 1] == 0]
    red_floor = levels[:, 0] == 0
    return rooms_dataset(levels[red_floor], size), rooms_dataset(levels[~red_floor], size)


def shuffled_rows(count: int, length: int, seed: int) -> Indices:
    """`length` row numbers: as many differently shuffled passes over `count` rows as it takes."""
    passes = range(-(-length // count))
    return np.concatenate([generator(seed, "order", n).permutation(count) for n in passes])[:length]
