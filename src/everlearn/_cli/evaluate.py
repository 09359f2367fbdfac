"""`everlearn evaluate`."""

from pathlib import Path
from typing import Any

import numpy as np

from everlearn._cli import terminal
from everlearn._cli.answers import apply, read_for
from everlearn._cli.inputs import Source, match_labels
from everlearn._core.errors import InputError
from everlearn._data.dataset import Dataset
from everlearn._learners.classifier import Classifier
from everlearn._learners.cudos.learner import CUDOS
from everlearn._learners.registry import load
from everlearn._metrics.classification import class_report
from everlearn._metrics.reconstruction import squared_errors


def run_evaluate(source: Source, path: Path, as_json: bool, device: str | None) -> None:
    model = load(path, device=device)
    classifies = isinstance(model, Classifier)
    dataset, _ = read_for(model, path, source, labelled=classifies)
    scores = _class_scores(model, dataset, source) if classifies else _code_scores(model, dataset)
    if as_json:
        terminal.result_json(scores)
    elif classifies:
        _print_class_scores(scores)
    else:
        _print_code_scores(scores)


def _class_scores(model: Classifier[Any], dataset: Dataset, source: Source) -> dict[str, Any]:
    if dataset.labels is None:
        raise InputError(f"{source.data} has no labels to measure accuracy against; use predict")
    classes = model.classes_.tolist()
    guesses = apply("Predicting", model.predict, dataset).tolist()
    return class_report(match_labels(dataset.labels.tolist(), classes), guesses, classes)


def _code_scores(model: CUDOS, dataset: Dataset) -> dict[str, Any]:
    def errors(images: Any) -> Any:
        return squared_errors(images, model.inverse_transform(model.transform(images)))

    scores: dict[str, Any] = {
        "reconstruction_mse": float(apply("Reconstructing", errors, dataset).mean()),
        "n_images": len(dataset),
        "active_dims": model.active_dims_,
    }
    if dataset.factors is not None:
        from everlearn._metrics.factors import information, mig, varying  # slow to import

        codes = apply("Encoding", model.transform, dataset)
        shares = information(codes, dataset.factors)
        scores["mig"] = mig(codes, dataset.factors)
        scores["factors"] = {
            dataset.factor_names[k]: {
                "dimension": int(shares[:, k].argmax()),
                "information": float(shares[:, k].max()),
            }
            for k in np.flatnonzero(varying(dataset.factors))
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
