"""How far a classifier can be trusted: its quality, and which answers a person should see."""

import math
from collections import Counter, defaultdict
from numbers import Real
from typing import Any

import numpy as np

from everlearn._core.block import Indices
from everlearn._core.errors import InputError
from everlearn._core.wording import counted
from everlearn._learner.label_map import LabelMap
from everlearn._stats.exam import Exam, interval, lessons_to_show, worth


def check_share(share: object, name: str, example: float) -> None:
    if isinstance(share, bool) or not isinstance(share, Real) or not 0 < float(share) < 1:
        raise InputError(
            f"{name} must be a number between 0 and 1, such as {example}, not {share!r:.60}"
        )


class Trust:
    """With no `exam`, as for a model that keeps no lessons, confidence is taken at its word."""

    def __init__(
        self, labels: LabelMap, exam: Exam | None = None, taught: Indices | None = None
    ) -> None:
        """`taught` counts the images of each class, under the id that stands for it."""
        self._labels, self._exam = LabelMap(labels.by_id), exam
        self._taught = np.zeros(0, np.int64) if taught is None else taught
        self._has_rivals = len(labels.classes()) > 1
        self._thresholds: dict[float, float] = {}

    def threshold(self, precision: float) -> float:
        """The least confidence that passes. Above 1, none does."""
        check_share(precision, "precision", 0.99)
        if not self._has_rivals:
            return 0.0
        if self._exam is None:
            return precision
        if self.lessons_wanted(precision):
            return math.inf
        if precision not in self._thresholds:
            self._thresholds[precision] = self._exam.threshold(self._taught, precision)
        return self._thresholds[precision]

    def lessons_wanted(self, precision: float) -> int:
        """About how many more it takes to show that rate, if they are like those so far."""
        if self._exam is None or not self._has_rivals:
            return 0
        held = self._exam.n_different
        for_each = self._taught.sum() / held if held else 1
        return math.ceil(max(lessons_to_show(precision) - held, 0) * for_each)

    def complaint(self, precision: float) -> str:
        """Why the rate is not shown, or else nothing."""
        rate = f"{100 * precision:.6g}%"
        if not self._has_rivals:
            return f"one class cannot show that {rate} are right, so only unknown images are marked"
        if wanted := self.lessons_wanted(precision):
            return (
                f"too few different images were taught to show that {rate} of answers are right, "
                f"so all are marked for review; it takes about {counted(wanted, 'more image')}"
            )
        if self.threshold(precision) > 1:
            return f"not even its surest answers are {rate} right, so all are marked for review"
        return ""

    def quality(self) -> dict[str, Any]:
        exam = self._exam
        if exam is None:
            raise InputError("this model keeps no lessons to hold out; evaluate it on test images")
        if not self._has_rivals or not len(exam.targets):
            raise InputError("to measure quality, teach two classes, and two images of one")
        weights, is_right = exam.weights(self._taught), exam.is_right
        accuracy = float(np.average(is_right, weights=weights))
        held, hits, asked, given = (
            np.bincount(ids, own, len(self._labels)).tolist()
            for ids, own in (
                (exam.targets, None),
                (exam.targets, weights * is_right),
                (exam.targets, weights),
                (exam.guesses, weights),
            )
        )
        mistakes: dict[int, Counter[Any]] = defaultdict(Counter)
        guesses = self._labels.names(exam.guesses[~is_right])
        for target, guess in zip(exam.targets[~is_right], guesses, strict=True):
            mistakes[target][guess] += 1
        classes = self._labels.classes()
        return {
            "accuracy": accuracy,
            "interval": interval(accuracy, worth(weights, exam.groups)),
            "n_images": len(is_right),
            "n_different": len({*exam.groups}),
            "classes": {
                label: {
                    "n_images": held[k],
                    "precision": hits[k] / given[k] if given[k] and held[k] else None,
                    "recall": hits[k] / asked[k] if held[k] else None,
                    "confusions": dict(mistakes[k].most_common()),
                }
                for label, k in zip(classes, self._labels.ids(classes), strict=True)
            },
        }
