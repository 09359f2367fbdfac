"""NumPy archives with `images`, and optionally `labels`, `factors` and `factor_names`."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from everlearn._core.errors import InputError, reason
from everlearn._data.dataset import Dataset
from everlearn._data.images import as_pictures
from everlearn._data.labels import as_labels
from everlearn._data.limits import check_unpacked_size

_ARRAYS = ("images", "labels", "factors", "factor_names")


def read_npz(path: Path) -> Dataset:
    try:
        return _dataset(_arrays(path))
    except Exception as error:  # zipfile and NumPy raise many types on damaged data
        raise InputError(f"cannot read {path}: {reason(error):.300}") from None


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if "images" not in names:
            raise InputError(f"it has no array named images, only: {', '.join(names)}")
        return {name: _array(archive, name) for name in _ARRAYS if name in names}


def _array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as file:
        first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(f"{name} holds pickled objects; save it as numbers or strings")
        size = math.prod(shape) * dtype.itemsize
        check_unpacked_size(name, size)
        if size > archive.getinfo(f"{name}.npy").file_size:
            raise InputError(f"{name} is cut short")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _dataset(arrays: dict[str, NDArray[Any]]) -> Dataset:
    if arrays["images"].dtype.kind == "U":
        raise InputError("images holds text, not pixels; list files in a CSV manifest")
    images = np.asarray(as_pictures(arrays["images"]))
    if not len(images):
        raise InputError("it holds no images")
    labels = _labels(arrays["labels"], len(images)) if "labels" in arrays else None
    if "factors" not in arrays:
        return Dataset(images=images, labels=labels)
    factors = arrays["factors"]
    if factors.ndim != 2 or len(factors) != len(images) or not factors.size:
        raise InputError(f"factors must have shape ({len(images)}, F), not {factors.shape}")
    names = arrays.get("factor_names", [f"factor_{i}" for i in range(factors.shape[1])])
    if np.shape(names) != factors.shape[1:]:
        raise InputError(f"factor_names must hold {factors.shape[1]} names")
    levels = np.stack([np.unique(column, return_inverse=True)[1] for column in factors.T], axis=1)
    return Dataset(images=images, labels=labels, factors=levels, factor_names=(*map(str, names),))


def _labels(stored: NDArray[Any], count: int) -> NDArray[Any]:
    if stored.shape not in ((count,), (count, 1)):  # Keras keeps labels in a column
        found = f"{len(stored)} labels" if stored.ndim == 1 else f"labels of shape {stored.shape}"
        raise InputError(f"it holds {count} images but {found}")
    return np.array(as_labels(stored.ravel(), count))
