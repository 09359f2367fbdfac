"""Taking apart what holds images: lists, generators, data sets and loaders, with or without labels.

PyTorch's and Hugging Face's classes are known by what they can do, so neither is imported.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from numbers import Number
from typing import Any, NamedTuple

from PIL import Image

from everlearn._core.errors import InputError
from everlearn._core.wording import listed
from everlearn._data.dataset import Dataset
from everlearn._data.folders import IMAGE_SUFFIXES
from everlearn._data.pictures import InMemory

Bytes = bytes | bytearray | memoryview
_IMAGE_KEYS = ("image", "img", "images", "pixel_values")
_LABEL_KEYS = ("label", "labels", "target", "fine_label")


class Item(NamedTuple):
    image: Any
    label: Any = None


def is_tensor(value: object) -> bool:
    return hasattr(value, "detach") and hasattr(value, "permute")


def items_of(images: Any) -> Iterator[Item]:
    """One at a time, and no sooner than asked for."""
    is_file = hasattr(images, "read") and not hasattr(images, "__getitem__")
    if is_file or isinstance(images, str | os.PathLike | Image.Image | Bytes):
        raise InputError(
            "images must be a batch: put one image, path or file in a list, "
            "and read a folder with everlearn.datasets.load"
        )
    if isinstance(images, Mapping) and hasattr(images, "column_names"):
        raise InputError(f"images holds the splits {listed([*map(str, images)])}; pass one of them")
    if isinstance(images, Dataset):
        labels = repeat(None) if images.labels is None else images.labels
        return map(Item, images.images, labels)
    if hasattr(images, "column_names") and getattr(images, "features", None):
        return _rows(images)
    if isinstance(images, Iterable):
        if not isinstance(images, Mapping):
            return _entries(images)
    elif hasattr(images, "__getitem__") and hasattr(images, "__len__"):
        return _entries(images[row] for row in range(len(images)))
    raise InputError(
        "images must be an array, a tensor, a data set, or an iterable of images or of "
        f"(image, label) pairs, not {type(images).__name__}"
    )


def _entries(entries: Iterable[Any]) -> Iterator[Item]:
    """Each entry is an item, or a batch of them."""
    are_batches = getattr(entries, "batch_sampler", None) is not None
    collate = getattr(getattr(entries, "collate_fn", None), "__name__", "")
    for entry in entries:
        if are_batches and isinstance(entry, list | tuple) and not _is_collated(entry, collate):
            yield from map(_split, entry)
            continue
        images, labels = item = _split(entry)
        if not (are_batches or getattr(images, "ndim", 0) == 4 or _is_batch(item)):
            yield item
        elif labels is None:
            yield from map(Item, _channels_first(images))
        elif is_column(labels) and len(labels) == len(images):
            yield from map(Item, _channels_first(images), labels)
        else:
            raise InputError(f"a batch of {len(images)} images has the labels {labels!r:.60}")


def _is_collated(batch: list[Any] | tuple[Any, ...], collate: str) -> bool:
    """Whether a loader gave `[images]` or `[images, labels]`, and not a plain list of items."""
    first, last = batch[0], batch[-1]
    if len(batch) == 1:
        return is_tensor(first) and (first.ndim == 4 or collate == "default_collate")
    if isinstance(last, list | tuple):
        return isinstance(last[0], str | Number) and not _is_image(last[0])
    return is_column(last)


def _is_batch(item: Item) -> bool:
    """Whether it has a label for each row. A colour tensor with a one-hot label only seems to."""
    images, labels = item
    axes = getattr(images, "ndim", 0)
    if is_tensor(images) and axes == 3 and len(images) in (3, 4):
        return False
    has_rows = axes > 1 or isinstance(images, list | tuple)
    return has_rows and is_column(labels) and len(labels) == len(images)


def is_column(labels: Any) -> bool:
    return isinstance(labels, list | tuple) or getattr(labels, "ndim", 0) == 1


def _channels_first(batch: Any) -> Any:
    """A loader stacks (H, W, C) arrays into a tensor as they are."""
    is_last = is_tensor(batch) and batch.ndim == 4 and batch.shape[3] <= 4 < batch.shape[1]
    return batch.permute(0, 3, 1, 2) if is_last else batch


def _split(entry: Any) -> Item:
    if isinstance(entry, Mapping):
        label = next((entry[key] for key in _LABEL_KEYS if key in entry), None)
        return Item(entry[_column(entry, _IMAGE_KEYS)], label)
    if not isinstance(entry, list | tuple) or not entry or isinstance(entry[0], Number):
        return Item(entry)
    if len(entry) > 2 or (len(entry) == 2 and _is_image(entry[1])):
        kinds = listed([type(part).__name__ for part in entry])
        raise InputError(f"each item must be an image or an (image, label) pair, not ({kinds})")
    return Item(*entry)


def _is_image(value: object) -> bool:
    """Whether what stands in a label's place is plainly no label."""
    if isinstance(value, str):
        return value.lower().endswith(IMAGE_SUFFIXES)
    return isinstance(value, os.PathLike | Image.Image | Bytes)


def _rows(dataset: Any) -> Iterator[Item]:
    """A Hugging Face data set. Classes go by name, and files are decoded as from a folder."""
    features = dataset.features
    kinds = {name: type(feature).__name__ for name, feature in features.items()}
    pictures = [name for name in kinds if kinds[name] == "Image"]
    classes = [name for name in kinds if kinds[name] == "ClassLabel"]
    named = [name for name in _LABEL_KEYS if name in kinds] or classes
    label_key = named[0] if len(named) == 1 or "label" in named else None
    is_transformed = getattr(dataset, "format", {}).get("type") == "custom"
    if pictures and not is_transformed:
        column = pictures[0] if len(pictures) == 1 else _column(pictures, _IMAGE_KEYS)
        undecoded = type(features[column])(decode=False)
        dataset = dataset.with_format(None).cast_column(column, undecoded)
    for position, row in enumerate(dataset):
        if pictures and not is_transformed:
            image = _stored_file(row[column], position)
        else:
            image = row[_column(row, ("pixel_values", *_IMAGE_KEYS, *pictures))]
        label = row.get(label_key)
        if label_key in classes and label is not None:
            label = features[label_key].int2str(int(label)) if label >= 0 else None
        yield Item(image, label)


def _stored_file(cell: Mapping[str, Any] | None, position: int) -> Any:
    if cell is None:
        raise InputError(f"row {position} of the data set has no image")
    content, path = cell["bytes"], cell["path"]
    return path if content is None else InMemory(content, path, position)


def _column(names: Iterable[str], usual: tuple[str, ...]) -> str:
    names = [*names]
    if found := [name for name in usual if name in names]:
        return found[0]
    raise InputError(
        f"cannot tell which of {listed([*map(str, names)])} is the image; name it image"
    )
