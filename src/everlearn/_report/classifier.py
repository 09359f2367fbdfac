"""A classifier's scores: along the stream, and on test images now."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Indices, State
from everlearn._core.errors import InputError, NotFittedError
from everlearn._data.dataset import Dataset
from everlearn._data.labels import Label
from everlearn._report.charts import Chart, Line, count_axis, value_axis
from everlearn._report.history import MOST_CONTEXTS, History
from everlearn._report.page import Section, section
from everlearn._report.words import counted, listed, percent

_LARGEST_MATRIX = 20  # classes
_MOST_MISTAKES = 8


class Predictions(NamedTuple):
    """Test images, answered. Classes are numbers, and those never learned come last."""

    labels: list[Label]
    learned: int
    targets: Indices
    guesses: Indices

    @property
    def right(self) -> NDArray[np.bool_]:
        return np.asarray(self.targets == self.guesses)

    def sentence(self) -> str:
        images = counted(len(self.targets), "test image")
        told = f"The model now labels {percent(self.right.mean())} of {images} correctly."
        if unseen := self.labels[self.learned :]:
            told += f" It never learned {listed(unseen)}, whose images count as wrong."
        return told


def examine(model: Any, test: Dataset) -> Predictions:
    numbers = {label: number for number, label in enumerate(model.classes_.tolist())}
    guesses = [numbers[guess] for guess in model.predict(test.images).tolist()]
    targets = [numbers.setdefault(true, len(numbers)) for true in np.asarray(test.labels).tolist()]
    return Predictions(list(numbers), len(model.classes_), np.array(targets), np.array(guesses))


def quality_parts(model: Any) -> tuple[list[str], list[Section]]:
    """A sentence and a section, if it has lessons to hold out."""
    try:
        quality = model.quality()
    except (InputError, NotFittedError):
        return [], []
    accuracy, low, high = map(percent, (quality["accuracy"], *quality["interval"]))
    held = [(label, own) for label, own in quality["classes"].items() if own["n_images"]]
    rows = sorted(held, key=lambda row: row[1]["recall"])[:_LARGEST_MATRIX]
    sentence = f"It is right on {accuracy} of lessons that were held out, likely {low} to {high}."
    return [sentence], [section("Quality", "quality", quality=quality, rows=rows)]


def accuracy_section(
    facts: State,
    history: History | None = None,
    members: Sequence[NDArray[np.bool_]] = (),
    finals: Sequence[tuple[int, NDArray[np.bool_]]] = (),
) -> Section:
    """`members` are each context's classes; `finals` mark the right answers in some contexts."""
    chart = None
    if lines := _lines(facts, members):
        x = count_axis("images seen", facts["n_seen"])
        lowest = min(float(np.min(line.ys)) for line in lines)
        y = value_axis("test accuracy", min(lowest, 0.9), 1, "{:.0%}")
        chart = Chart(x, y, lines, history.bands(x) if history else ())
    bars = [(context, float(right.mean()), len(right)) for context, right in finals if len(right)]
    return section("Accuracy", "accuracy", chart=chart, bars=bars)


def _lines(facts: State, members: Sequence[NDArray[np.bool_]]) -> list[Line]:
    if not facts["scores"]:
        return []
    positions, right, asked = (
        np.array([score[key] for score in facts["scores"]]) for key in ("n_seen", "right", "asked")
    )
    sharing: dict[tuple[int, ...], list[int]] = {}
    for context, classes in enumerate(members[:MOST_CONTEXTS]):
        sharing.setdefault(tuple(np.flatnonzero(classes)), []).append(context)
    groups = [
        (f"context{'s' * (len(contexts) > 1)} {listed(contexts)}", f"c{contexts[0] % 10}", [*own])
        for own, contexts in sharing.items()
        if len(sharing) > 1
    ]
    lines, every = [], [*range(len(facts["classes"]))]
    for name, colour, columns in [*groups, ("all classes met so far", "ink", every)]:
        hits, total = right[:, columns].sum(1), asked[:, columns].sum(1)
        if (scored := total > 0).any():
            lines.append(Line(name, colour, positions[scored], hits[scored] / total[scored]))
    return lines


def confusion_section(exam: Predictions) -> Section:
    pairs = Counter(zip(exam.targets.tolist(), exam.guesses.tolist(), strict=True))
    totals = Counter(exam.targets.tolist())
    mistakes = [
        (exam.labels[true], exam.labels[guess], count, count / totals[true])
        for (true, guess), count in pairs.most_common()
        if true != guess
    ]
    errors: Counter[int] = Counter()
    for (true, guess), count in pairs.items():
        errors.update({true: count * (true != guess)})
        errors.update({guess: count * (true != guess)})
    shown = [number for number, _ in errors.most_common(_LARGEST_MATRIX)]
    shown.sort(key=lambda number: (isinstance(exam.labels[number], str), exam.labels[number]))
    return section(
        "Confusions",
        "confusions",
        labels=exam.labels,
        shown=shown,
        classes=len(errors),
        pairs=pairs,
        totals=totals,
        mistakes=mistakes[:_MOST_MISTAKES],
    )
