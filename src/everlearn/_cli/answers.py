"""`everlearn predict` and `everlearn encode`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn._cli import terminal
from everlearn._cli.inputs import Source
from everlearn._cli.tables import write_csv
from everlearn._core.errors import InputError, NotFittedError
from everlearn._core.files import atomic_write
from everlearn._data.dataset import Dataset
from everlearn._data.decode import ImageSpec
from everlearn._learner.base import Learner
from everlearn._learner.internals import front_end_of
from everlearn._registry import load


def run_predict(source: Source, path: Path, out: Path | None, device: str | None) -> None:
    _check_output(out, source, path)
    model = load(path, device=device)
    if not hasattr(model, "predict"):
        raise InputError(f"{path} is a {model._METHOD} model, which has no labels; use encode")
    shape, dataset = fitted_shape(model, path), source.open(labelled=False)
    count = 0

    def predictions() -> Iterator[tuple[object, ...]]:
        nonlocal count
        for rows, images in source.batches(dataset, shape, "Predicting"):
            probabilities = model.predict_proba(images)
            labels = model.classes_[probabilities.argmax(axis=1)].tolist()
            confidence, novelty = _rounded(probabilities.max(1)), _rounded(model.novelty(images))
            yield from zip(source.names(dataset, rows), labels, confidence, novelty, strict=True)
            count += len(rows)

    write_csv(out, ("path", "label", "confidence", "novelty"), predictions())
    if out is not None:
        terminal.result(f"Wrote {terminal.counted(count, 'prediction')} to {out}.")


def run_encode(source: Source, path: Path, out: Path, device: str | None) -> None:
    _check_output(out, source, path)
    if out.suffix.lower() not in (".npy", ".csv"):
        raise InputError(f"--out must end in .npy or .csv, unlike {out}")
    model = load(path, device=device)
    if not hasattr(model, "transform"):
        raise InputError(f"{path} is a {model._METHOD} model, which has no codes; use predict")
    shape, dataset = fitted_shape(model, path), source.open(labelled=False)
    parts = [
        (rows, model.transform(images))
        for rows, images in source.batches(dataset, shape, "Encoding")
    ]
    rows, codes = (np.concatenate(column) for column in zip(*parts, strict=True))
    if out.suffix.lower() == ".csv":
        header = ("path", *(f"z{dimension}" for dimension in range(codes.shape[1])))
        named = zip(source.names(dataset, rows), codes, strict=True)
        write_csv(out, header, ((name, *_rounded(code)) for name, code in named))
    else:
        with atomic_write(out) as file:
            np.save(file, codes)
    terminal.result(f"Wrote {terminal.counted(len(codes), 'code')} to {out}.")


def read_for(
    model: Learner[Any], path: Path, source: Source, *, labelled: bool
) -> tuple[Dataset, list[str]]:
    """All of `source` at once, at the model's working size."""
    shape = fitted_shape(model, path)
    return source.decode(source.open(labelled=labelled), shape)


def fitted_shape(model: Learner[Any], path: Path) -> ImageSpec:
    if model.image_shape_ is None:
        raise NotFittedError(f"{path} has seen no image; run everlearn learn first")
    return front_end_of(model).spec or ImageSpec(*model.image_shape_[1:])


def _check_output(out: Path | None, source: Source, model: Path) -> None:
    for given in (Path(source.data), model):
        if out is not None and out.is_file() and given.is_file() and out.samefile(given):
            raise InputError(f"--out would overwrite the input {given}")


def _rounded(numbers: NDArray[Any]) -> list[float]:
    rounded: list[float] = numbers.astype(float).round(6).tolist()
    return rounded
