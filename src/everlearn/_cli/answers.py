"""`everlearn predict` and `everlearn encode`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn._cli import terminal
from everlearn._cli.heap import give_back_memory
from everlearn._cli.inputs import Source, front_end_for
from everlearn._cli.map_folder import MapFolder
from everlearn._cli.tables import write_csv
from everlearn._core.errors import InputError, NotFittedError
from everlearn._core.files import atomic_write
from everlearn._core.wording import counted
from everlearn._learner.classifier import Classifier
from everlearn._learner.trust import check_share
from everlearn._registry import load_learner


def run_predict(
    source: Source,
    path: Path,
    out: Path | None,
    device: str | None,
    unknown_rate: float | None,
    precision: float | None,
    maps: Path | None,
) -> None:
    check_output(out, Path(source.data), path)
    if precision is not None:
        check_share(precision, "--precision", 0.99)
    model = load_fitted(path, device)
    if not isinstance(model, Classifier):
        raise InputError(f"{path} is a {model.method} model, which has no labels; use encode")
    front_end, dataset, count = front_end_for(model), source.open(labelled=False), 0
    predictor = model.predictor()
    del model  # most of its file is for learning on
    give_back_memory()
    if maps:
        predictor.novelty_map([])  # refuses a model that has none
    folder = MapFolder(maps) if maps else None

    def predictions() -> Iterator[tuple[object, ...]]:
        nonlocal count
        for rows, block in source.blocks(dataset, front_end, "Predicting"):
            answers = predictor.answer(block)
            columns = [source.names(rows, block), answers.labels.tolist()]
            columns += [_rounded(answers.confidence), _rounded(answers.novelty)]
            if unknown_rate is not None:
                columns.append(_spelled(answers.is_unknown(unknown_rate)))
            if precision is not None:
                columns.append(_spelled(answers.needs_review(precision, unknown_rate or 0.05)))
            if folder and answers.maps is not None:
                pictures = dataset.select(rows).images
                columns.append(folder.write(pictures, columns[0], answers.maps))
            yield from zip(*columns, strict=True)
            count += len(rows)

    extras = {"unknown": unknown_rate, "review": precision, "map": maps}
    asked = [name for name, option in extras.items() if option is not None]
    write_csv(out, ["path", "label", "confidence", "novelty", *asked], predictions())
    if out is not None:
        terminal.result(f"Wrote {counted(count, 'prediction')} to {out}.")


def run_encode(source: Source, path: Path, out: Path, device: str | None) -> None:
    check_output(out, Path(source.data), path)
    if out.suffix.lower() not in (".npy", ".csv"):
        raise InputError(f"--out must end in .npy or .csv, unlike {out}")
    model = load_fitted(path, device)
    front_end, has_codes = front_end_for(model), hasattr(model, "transform")
    if not (has_codes or front_end.row_width):
        raise InputError(f"{path} has neither latent codes nor fixed features; use predict")
    names: list[str] = []
    parts: list[Any] = []
    for rows, block in source.blocks(source.open(labelled=False), front_end, "Encoding"):
        names += source.names(rows, block)
        parts.append(model.transform(block) if has_codes else front_end.complete(block).rows)
    codes = np.concatenate(parts)
    if out.suffix.lower() == ".csv":
        header = ("path", *(f"z{dimension}" for dimension in range(codes.shape[1])))
        named = zip(names, codes, strict=True)
        write_csv(out, header, ((name, *_rounded(code)) for name, code in named))
    else:
        with atomic_write(out) as file:
            np.save(file, codes)
    terminal.result(f"Wrote {counted(len(codes), 'code')} to {out}.")


def load_fitted(path: Path, device: str | None) -> Any:
    model = load_learner(path, device=device)
    if not model.n_seen_:
        raise NotFittedError(f"{path} has seen no image; run everlearn learn first")
    return model


def check_output(out: Path | None, *inputs: Path) -> None:
    for given in inputs:
        if out is not None and out.is_file() and given.is_file() and out.samefile(given):
            raise InputError(f"--out would overwrite the input {given}")


def _spelled(flags: NDArray[np.bool_]) -> list[str]:
    return ["true" if flag else "false" for flag in flags]


def _rounded(numbers: NDArray[Any]) -> list[float]:
    rounded: list[float] = numbers.astype(float).round(6).tolist()
    return rounded


def check_page_name(page: Path, option: str) -> None:
    # A browser needs the ending, and it keeps a slip from overwriting a model or its data.
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{option} must end in .html, unlike {page}")
