"""`everlearn predict` and `everlearn encode`."""

from collections.abc import Callable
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
from everlearn._learners.base import Learner
from everlearn._learners.registry import load

_IMAGES_PER_CALL = 1024


def run_predict(source: Source, path: Path, out: Path | None, device: str | None) -> None:
    _check_output(out, source, path)
    model = load(path, device=device)
    if not hasattr(model, "predict"):
        raise InputError(f"{path} is a {model._METHOD} model, which has no labels; use encode")
    dataset, names = read_for(model, path, source, labelled=False)
    probabilities = apply("Predicting", model.predict_proba, dataset)
    labels = model.classes_[probabilities.argmax(axis=1)].tolist()
    numbers = np.stack(
        [probabilities.max(axis=1), apply("Novelty", model.novelty, dataset)], axis=1
    )
    rows = [
        (name, label, *row)
        for name, label, row in zip(names, labels, _rounded(numbers), strict=True)
    ]
    write_csv(out, ("path", "label", "confidence", "novelty"), rows)
    if out is not None:
        terminal.result(f"Wrote {terminal.counted(len(rows), 'prediction')} to {out}.")


def run_encode(source: Source, path: Path, out: Path, device: str | None) -> None:
    _check_output(out, source, path)
    if out.suffix.lower() not in (".npy", ".csv"):
        raise InputError(f"--out must end in .npy or .csv, unlike {out}")
    model = load(path, device=device)
    if not hasattr(model, "transform"):
        raise InputError(f"{path} is a {model._METHOD} model, which has no codes; use predict")
    dataset, names = read_for(model, path, source, labelled=False)
    codes = apply("Encoding", model.transform, dataset)
    if out.suffix.lower() == ".csv":
        header = ("path", *(f"z{dimension}" for dimension in range(codes.shape[1])))
        write_csv(
            out, header, [(name, *row) for name, row in zip(names, _rounded(codes), strict=True)]
        )
    else:
        with atomic_write(out) as file:
            np.save(file, codes)
    terminal.result(f"Wrote {terminal.counted(len(codes), 'code')} to {out}.")


def read_for(
    model: Learner[Any], path: Path, source: Source, *, labelled: bool
) -> tuple[Dataset, list[str]]:
    if model.image_shape_ is None:
        raise NotFittedError(f"{path} has seen no image; run everlearn learn first")
    return source.decode(source.open(labelled=labelled), *model.image_shape_[1:])


def apply(title: str, function: Callable[[Any], NDArray[Any]], dataset: Dataset) -> NDArray[Any]:
    results = []
    with terminal.progress(title, len(dataset)) as advance:
        for start in range(0, len(dataset), _IMAGES_PER_CALL):
            results.append(function(dataset.images[start : start + _IMAGES_PER_CALL]))
            advance(len(results[-1]))
    return np.concatenate(results)


def _check_output(out: Path | None, source: Source, model: Path) -> None:
    for given in (Path(source.data), model):
        if out is not None and out.is_file() and given.is_file() and out.samefile(given):
            raise InputError(f"--out would overwrite the input {given}")


def _rounded(numbers: NDArray[Any]) -> list[list[float]]:
    rows: list[list[float]] = numbers.astype(float).round(6).tolist()
    return rows
