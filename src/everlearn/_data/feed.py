"""What a caller passes as `images` and `labels`, in parts that are small enough to hold."""

from collections.abc import Callable, Collection, Iterator, Sized
from contextlib import suppress
from itertools import islice, starmap
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from everlearn._core.block import Block
from everlearn._core.errors import InputError
from everlearn._data.dataset import Dataset
from everlearn._data.decode import detached
from everlearn._data.images import ImagesLike, as_picture
from everlearn._data.items import Item, is_column, is_tensor, items_of
from everlearn._data.labels import LabelsLike, check_count, label_values
from everlearn._data.pictures import InMemory

T = TypeVar("T")

_IMAGES_PER_PART = 256
_BYTES_PER_PART = 256 * 2**20


class Part(NamedTuple):
    """An array or a list, and its labels or None. Neither is checked yet."""

    images: ImagesLike
    labels: LabelsLike


def parts(images: ImagesLike, labels: LabelsLike = None) -> Iterator[Part]:
    """At least one part. What is in memory already is one part, and so is refused as a whole."""
    if _is_lazy(images):
        yield from _lazy_parts(images, labels)
    elif is_tensor(images) and images.ndim == 3 and _one_each(labels, images):
        yield Part(images[:, None], labels)  # so they are grey images, and not one in colour
    elif isinstance(images, Block) or hasattr(images, "__array__"):
        yield Part(images, labels)
    elif isinstance(images, Dataset):
        yield Part(images.images, images.labels if labels is None else labels)
    else:
        yield _joined([*items_of(images)], labels)


def in_epochs(
    read: Callable[[ImagesLike, LabelsLike], T], images: ImagesLike, labels: LabelsLike, epochs: int
) -> Iterator[T]:
    """What `read` makes of each part, once in each epoch.

    A lazy data set is read again, so that it can shuffle and augment. All else is read once.
    """
    is_used_up = isinstance(images, Iterator) or isinstance(labels, Iterator)
    if _is_lazy(images) and (epochs == 1 or not is_used_up):
        for _ in range(epochs):
            yield from starmap(read, parts(images, labels))
    else:
        held = [*starmap(read, parts(images, labels))]
        for _ in range(epochs):
            yield from held


def known_length(images: ImagesLike) -> int | None:
    """In images. A `DataLoader` counts batches, and an array of no dimensions refuses to count."""
    if isinstance(images, Sized) and not hasattr(images, "sampler"):
        with suppress(TypeError):
            return len(images)
    return None


def _is_lazy(images: ImagesLike) -> bool:
    is_whole = isinstance(images, Collection | Block | Dataset) or hasattr(images, "__array__")
    return hasattr(images, "column_names") or not is_whole


def _one_each(labels: LabelsLike, images: ImagesLike) -> bool:
    return is_column(labels) and len(labels) == len(images) and len(images) in (3, 4)


def _lazy_parts(images: ImagesLike, labels: LabelsLike) -> Iterator[Part]:
    items = items_of(images)
    given = None if labels is None else iter(label_values(labels))
    if isinstance(labels, Sized) and (count := known_length(images)) is not None:
        check_count(count, len(labels))
    start = 0
    while True:
        held, is_last = _take(items, start)
        own = None if given is None else [*islice(given, len(held) + is_last)]
        if own is not None and len(own) != len(held):
            images_seen, labels_seen = start + len(held), start + len(own)
            if labels_seen > images_seen:
                raise InputError(f"got {images_seen} images but more labels")
            raise InputError(f"got {labels_seen} labels but more images")
        if held or not start:
            yield _joined(held, own)
        if is_last:
            return
        start += len(held)


def _take(items: Iterator[Item], start: int) -> tuple[list[Item], bool]:
    """The next part's items, and whether they are known to be the last."""
    held: list[Item] = []
    size = 0
    for image, label in items:
        held.append(Item(_kept(image, start + len(held)), label))
        size += _size(held[-1].image)
        if len(held) == _IMAGES_PER_PART or size >= _BYTES_PER_PART:
            return held, False
    return held, True


def _kept(image: Any, position: int) -> Any:
    """A generator may close its file, or fill its buffer again, once it is asked for more."""
    if isinstance(image, list | tuple) or getattr(image, "ndim", None) == 1:  # a vector
        return np.array(image.numpy(force=True) if is_tensor(image) else image)
    picture = as_picture(image, position)
    return detached(picture) if isinstance(picture, Image.Image) else picture


def _size(image: Any) -> int:
    if isinstance(image, Image.Image):
        return 4 * image.width * image.height
    return len(image.content) if isinstance(image, InMemory) else 0


def _joined(items: list[Item], labels: LabelsLike) -> Part:
    """Labels that are given apart win over those in the pairs."""
    images, own = [item.image for item in items], [item.label for item in items]
    are_pairs = labels is None and any(label is not None for label in own)
    return Part(images, own if are_pairs else labels)
