"""`everlearn report`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from everlearn._cli import terminal
from everlearn._cli.answers import read_for
from everlearn._cli.inputs import Source, match_labels
from everlearn._core.errors import InputError
from everlearn._data.dataset import Dataset
from everlearn._learner.base import Learner
from everlearn._learner.classifier import Classifier
from everlearn._registry import load
from everlearn._report.bench import bench_chapter
from everlearn._report.model import model_chapter
from everlearn._report.page import write_page


def run_report(source: Path, out: Path, test: Source | None) -> None:
    # A browser needs the ending, and it keeps a slip from overwriting a model or its data.
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must end in .html, unlike {out}")
    if out.is_file() and source.is_file() and out.samefile(source):
        raise InputError(f"--out would overwrite the input {source}")
    if not source.is_dir():
        model = load(source)
        images = None if test is None else read_test(model, source, test)
        chapter = model_chapter(source.name, model, images)
    elif test is None:
        chapter = bench_chapter(source)
    else:
        raise InputError(f"--test is for a model file, but {source} is a folder")
    write_page(out, [chapter])
    terminal.result(chapter.headline)
    terminal.result(f"Wrote {out}. Open it in a browser.")


def read_test(model: Learner[Any], path: Path, source: Source) -> Dataset:
    """Test images at the working size; for a classifier, with labels of the model's own type."""
    dataset, _ = read_for(model, path, source, labelled=isinstance(model, Classifier))
    if not isinstance(model, Classifier):
        return dataset
    if dataset.labels is None:
        raise InputError(f"{source.data} has no labels to measure accuracy against")
    labels = match_labels(dataset.labels.tolist(), model.classes_.tolist())
    return replace(dataset, labels=np.array(labels, object))
