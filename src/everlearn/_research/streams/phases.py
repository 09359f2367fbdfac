"""One phase of a stream: the images to learn from, and the images to be examined on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Indices
from everlearn._core.errors import InputError
from everlearn._data.dataset import Dataset
from everlearn._data.images import at_size
from everlearn._research.datasets.catalogue import Catalogue, catalogue_of
from everlearn._research.datasets.celeba import read_celeba
from everlearn._research.datasets.dsprites import open_dsprites
from everlearn._research.datasets.moving import moving
from everlearn._research.datasets.named import canonical_name, open_data, read_named
from everlearn._research.datasets.rooms import ROOM_FACTORS, all_levels, render_rooms
from everlearn._research.datasets.scenes import FAMILIES
from everlearn._research.datasets.shapes3d import find_shapes3d, open_shapes3d

EXAM_IMAGES = 4000
_TITLES = {
    "mnist": "MNIST",
    "fashion-mnist": "Fashion-MNIST",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "digits": "Digits",
}
_LISTED_LEVELS = 20

Where = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class PhaseData:
    """`source` is the data's name as tables print it. Both parts are shuffled uint8 arrays."""

    source: str
    train: Dataset
    exam: Dataset


class _Source(NamedTuple):
    title: str
    train: Catalogue
    test: Catalogue | None = None


def load_phase(
    data: str,
    where: Where,
    size: int,
    data_dir: Path | None,
    most: int,
    *,
    validation: bool = False,
) -> PhaseData:
    """Fixed random samples of the images that match `where`. No other image is drawn or decoded.

    Args:
        data: A name from `docs/bench.md`, or anything that the command line takes as DATA.
        where: For a factor's name or `label`, the levels to keep.
        size: The side of the images in pixels.
        data_dir: Where to look first for a named set.
        most: The most images to learn from. The exam does not depend on it.
        validation: Whether to examine on held-out training images, and leave the test split alone.
    """
    if size < 1 or most < 1:
        raise InputError(f"a phase needs a size and an image count above 0, not {size} and {most}")
    title, train, test = _open(data, data_dir)
    _check_levels(train, where, title)
    rows = _matching_rows(train, where, title)
    learned, examined = hold_out(rows) if validation else (rows, rows)
    learned = learned[:most]
    # Exams come from the far end, so that they share as few images with training as can be.
    if test is None or validation:
        both = train.take(np.concatenate([learned, examined[-EXAM_IMAGES:]]), size)
        first, rest = slice(len(learned)), slice(len(learned), None)
        return PhaseData(title, both.select(first), both.select(rest))
    examined = _matching_rows(test, where, f"the test split of {title}")[-EXAM_IMAGES:]
    lessons, exam = train.take(learned, size), test.take(examined, size)
    channels = np.asarray(lessons.images).shape[3]  # files may mix grey and colour
    exam = replace(exam, images=at_size(exam.images, size, channels))
    return PhaseData(title, lessons, exam)


def hold_out(rows: Indices) -> tuple[Indices, Indices]:
    """All but the last tenth of `rows`, and that tenth."""
    if len(rows) < 10:
        raise InputError(f"{len(rows)} images are too few to hold a tenth of them out")
    return rows[: -(len(rows) // 10)], rows[-(len(rows) // 10) :]


def _open(data: str, data_dir: Path | None) -> _Source:
    name = data.lower().replace("_", "-")
    if name == "shapes" and (path := find_shapes3d(data_dir)):
        return _Source("3D Shapes", open_shapes3d(path))
    if name in ("shapes", "rooms"):
        return _Source("Rooms", _rooms())
    if family := FAMILIES.get(name):
        return _Source(family.title, family.catalogue())
    if name == "dsprites":
        return _Source("dSprites", open_dsprites(data_dir))
    if name == "celeba":
        train, test = read_celeba(data_dir)
        return _Source("CelebA", catalogue_of(train), None if test is None else catalogue_of(test))
    if name in ("moving-mnist", "moving-fashion-mnist"):
        still = name.removeprefix("moving-")
        splits = (read_named(still, split, data_dir, download=True) for split in ("train", "test"))
        return _Source(f"Moving {_TITLES[still]}", *map(moving, splits))
    # A source with no test split answers with the same images twice.
    splits = (open_data(data, split, data_dir) for split in ("train", "test"))
    return _Source(title_of(data), *map(catalogue_of, splits))


def _rooms() -> Catalogue:
    levels = all_levels()
    return Catalogue(
        length=len(levels),
        read=lambda rows, size: render_rooms(levels[rows], size),
        factors=levels,
        factor_names=(*ROOM_FACTORS,),
    )


def title_of(data: str) -> str:
    path = Path(data).expanduser()
    if path.exists():
        return path.resolve().name
    return _TITLES.get(canonical_name(data) or "", data)


def _check_levels(catalogue: Catalogue, where: Where, title: str) -> None:
    for name, wanted in where.items():
        levels = list(map(str, np.unique(_column(catalogue, name, title))))
        if unknown := [level for level in wanted if str(level) not in levels]:
            listed = ", ".join(levels[:_LISTED_LEVELS]) + ", ..." * (len(levels) > _LISTED_LEVELS)
            raise InputError(f"{name} has no level {unknown[0]!r} in {title}; it has {listed}")


def _matching_rows(catalogue: Catalogue, where: Where, title: str) -> Indices:
    """In a fixed random order. Levels are compared as text, as class folders give text labels."""
    keep = np.ones(catalogue.length, bool)
    for name, wanted in where.items():
        column, texts = _column(catalogue, name, title), set(map(str, wanted))
        keep &= np.isin(column, [level for level in np.unique(column) if str(level) in texts])
    if not keep.any():
        raise InputError(f"no image of {title} matches {dict(where)}")
    return np.random.RandomState(0).permutation(np.flatnonzero(keep))  # frozen across versions


def _column(catalogue: Catalogue, name: str, title: str) -> NDArray[Any]:
    columns = {} if catalogue.labels is None else {"label": catalogue.labels}
    if catalogue.factors is not None:
        columns.update(zip(catalogue.factor_names, catalogue.factors.T, strict=True))
    if name not in columns:
        known = ", ".join(columns) or "no labels and no factors"
        raise InputError(f"images of {title} cannot be picked by {name!r}; it has {known}")
    return columns[name]
