"""`everlearn evaluate`."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from everlearn._cli import terminal
from everlearn._cli.answers import load_fitted
from everlearn._cli.exam import left_out
from everlearn._cli.inputs import Source, front_end_for
from everlearn._core.block import Block, Indices
from everlearn._core.errors import InputError
from everlearn._core.wording import counted
from everlearn._data.dataset import Dataset
from everlearn._learner.classifier import Classifier
from everlearn._learner.internals import copy_errors, was_taught

Blocks = Iterator[tuple[Indices, Block]]


def run_evaluate(source: Source, path: Path, as_json: bool, device: str | None) -> None:
    model = load_fitted(path, device)
    front_end, dataset = front_end_for(model, lessons=True), source.open_for(model)
    blocks, classifies = source.blocks(dataset, front_end, "Scoring"), dataset.labels is not None
    scores = (_class_scores if classifies else _code_scores)(model, dataset, blocks)
    if as_json:
        terminal.result_json(scores)
    else:
        (_print_class_scores if classifies else _print_code_scores)(scores)


def run_quality(path: Path, as_json: bool, device: str | None) -> None:
    model = load_fitted(path, device)
    if model.method != "varigrow":
        raise InputError(f"only varigrow can score itself; give DATA to score this {model.method}")
    quality = model.quality()
    if as_json:
        return terminal.result_json(quality)
    (low, high), lessons = quality["interval"], counted(quality["n_images"], "held-out lesson")
    terminal.result(f"accuracy {quality['accuracy']:.4f} ({low:.4f} to {high:.4f}) on {lessons}")
    terminal.result("That holds for images like the lessons. Traffic may differ.")
    terminal.result()
    rows = [
        (
            label,
            own["n_images"],
            *("" if own[k] is None else f"{own[k]:.4f}" for k in ("precision", "recall")),
            ", ".join(f"{other} ({n})" for other, n in islice(own["confusions"].items(), 3)),
        )
        for label, own in quality["classes"].items()
    ]
    return terminal.table([("class", "images", "precision", "recall", "taken for"), *rows])


def _class_scores(model: Classifier[Any], dataset: Dataset, blocks: Blocks) -> dict[str, Any]:
    predictor, truth, guesses, taught = model.predictor(), [], [], 0
    for rows, block in blocks:
        fresh = ~was_taught(model, block)
        truth += np.asarray(dataset.labels)[rows[fresh]].tolist()
        guesses += predictor.predict(block[fresh]).tolist()
        taught += int((~fresh).sum())
    if not truth:
        raise InputError(f"{left_out(taught)} That is all of them; evaluate it on others")
    return {**class_report(truth, guesses, predictor.classes_.tolist()), "n_taught": taught}


def _code_scores(model: Any, dataset: Dataset, blocks: Blocks) -> dict[str, Any]:
    parts = [(rows, model.transform(block), copy_errors(model, block)) for rows, block in blocks]
    rows, codes, errors = (np.concatenate(column) for column in zip(*parts, strict=True))
    scores: dict[str, Any] = {
        "reconstruction_mse": float(errors.mean()),
        "n_images": len(rows),
        "active_dims": model.active_dims_,
    }
    if dataset.factors is not None:
        from everlearn._research.metrics.factors import information, mig, varying  # slow to import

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
    images = counted(scores["n_images"], "image")
    terminal.result(f"accuracy {scores['accuracy']:.4f} on {images}")
    if scores["n_taught"]:
        terminal.result(left_out(scores["n_taught"]))
    terminal.result()
    unseen = set(map(str, scores["unseen_classes"]))
    rows = [
        (name, row["n_images"], f"{row['accuracy']:.4f}", "never learned" if name in unseen else "")
        for name, row in scores["per_class"].items()
    ]
    terminal.table([("class", "images", "accuracy", ""), *rows])


def _print_code_scores(scores: dict[str, Any]) -> None:
    images = counted(scores["n_images"], "image")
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


def class_report(
    truth: Sequence[Hashable], guesses: Sequence[Hashable], known: Sequence[Hashable]
) -> dict[str, Any]:
    """Images of a class that is not `known` count as wrong, and the class is named."""
    totals = Counter(truth)
    hits = Counter(true for true, guess in zip(truth, guesses, strict=True) if true == guess)
    labels = sorted(totals, key=lambda label: (isinstance(label, str), label))
    learned = set(known)
    return {
        "accuracy": hits.total() / len(truth),
        "n_images": len(truth),
        "per_class": {
            str(label): {"accuracy": hits[label] / totals[label], "n_images": totals[label]}
            for label in labels
        },
        "unseen_classes": [label for label in labels if label not in learned],
    }
