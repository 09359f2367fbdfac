"""`everlearn evaluate`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from everlearn._cli import terminal
from everlearn._cli.answers import fitted_shape
from everlearn._cli.inputs import Source, match_labels
from everlearn._core.block import Images, Indices
from everlearn._core.errors import InputError
from everlearn._cudos.learner import CUDOS
from everlearn._data.dataset import Dataset
from everlearn._learner.classifier import Classifier
from everlearn._metrics.classification import class_report
from everlearn._metrics.reconstruction import squared_errors
from everlearn._registry import load

Batches = Iterator[tuple[Indices, Images]]


def run_evaluate(source: Source, path: Path, as_json: bool, device: str | None) -> None:
    model = load(path, device=device)
    classifies = isinstance(model, Classifier)
    shape, dataset = fitted_shape(model, path), source.open(labelled=classifies)
    if classifies and dataset.labels is None:
        raise InputError(f"{source.data} has no labels to measure accuracy against; use predict")
    batches = source.batches(dataset, shape, "Scoring")
    scores = (_class_scores if classifies else _code_scores)(model, dataset, batches)
    if as_json:
        terminal.result_json(scores)
    elif classifies:
        _print_class_scores(scores)
    else:
        _print_code_scores(scores)


def _class_scores(model: Classifier[Any], dataset: Dataset, batches: Batches) -> dict[str, Any]:
    classes, labels = model.classes_.tolist(), np.asarray(dataset.labels)
    truth, guesses = [], []
    for rows, images in batches:
        truth += match_labels(labels[rows].tolist(), classes)
        guesses += model.predict(images).tolist()
    return class_report(truth, guesses, classes)


def _code_scores(model: CUDOS, dataset: Dataset, batches: Batches) -> dict[str, Any]:
    parts = []
    for rows, images in batches:
        codes = model.transform(images)
        parts.append((rows, codes, squared_errors(images, model.inverse_transform(codes))))
    rows, codes, errors = (np.concatenate(column) for column in zip(*parts, strict=True))
    scores: dict[str, Any] = {
        "reconstruction_mse": float(errors.mean()),
        "n_images": len(rows),
        "active_dims": model.active_dims_,
    }
    if dataset.factors is not None:
        from everlearn._metrics.factors import information, mig, varying  # slow to import

        factors = dataset.factors[rows]
        shares = information(codes, factors)
        scores["mig"] = mig(codes, factors)
        scores["factors"] = {
            dataset.factor_names[k]: {
                "dimension": int(shares[:, k].argmax()),
                "information": float(shares[:, k].max()),
            }
            for k in np.flatnonzero(varying(factors))
        }
    return scores


def _print_class_scores(scores: dict[str, Any]) -> None:
    images = terminal.counted(scores["n_images"], "image")
    terminal.result(f"accuracy {scores['accuracy']:.4f} on {images}")
    terminal.result()
    unseen = set(map(str, scores["unseen_classes"]))
    rows = [
        (name, row["n_images"], f"{row['accuracy']:.4f}", "never learned" if name in unseen else "")
        for name, row in scores["per_class"].items()
    ]
    terminal.table([("class", "images", "accuracy", ""), *rows])


def _print_code_scores(scores: dict[str, Any]) -> None:
    images = terminal.counted(scores["n_images"], "image")
    terminal.result(f"reconstruction MSE {scores['reconstruction_mse']:.5f} on {images}")
    for context, dimensions in enumerate(scores["active_dims"]):
        terminal.result(f"context {context} uses dimensions {dimensions}")
    if "mig" not in scores:
        terminal.result("Factor scores need true factors: an .npz with a factors array, or rooms.")
        return
    terminal.result(f"MIG {scores['mig']:.3f}")
    terminal.result()
    rows = [(k, v["dimension"], f"{v['information']:.3f}") for k, v in scores["factors"].items()]
    terminal.table([("factor", "best dimension", "share of its entropy"), *rows])
