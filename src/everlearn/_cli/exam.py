"""`everlearn learn --test`: scoring a classifier while it learns."""

from typing import Any

from everlearn._cli import terminal
from everlearn._cli.inputs import Source
from everlearn._core.errors import InputError
from everlearn._data.decode import ImageSpec
from everlearn._learner.base import Learner
from everlearn._learner.classifier import Classifier

_REGULAR_SITTINGS = 10  # in one job


class PeriodicEvaluation:
    """The stream decides when it is sat, and not the clock, so a resumed job notes the same."""

    def __init__(self, source: Source, model: Learner[Any], shape: ImageSpec) -> None:
        with source.ranks.sync_errors():
            if not isinstance(model, Classifier):
                raise InputError(f"--test scores a classifier, which {model._METHOD} is not")
            dataset = source.open(labelled=True)
            if dataset.labels is None:
                raise InputError(f"{source.data} has no labels to measure accuracy against")
        source.ranks.agree(len(dataset), f"find different images in {source.data}")
        self._model, self._name = model, source.data
        self._dataset, _ = source.decode(dataset, shape)
        self._known_events = len(model.events_)

    def evaluate_if_due(self, before: int, done: int, total: int) -> None:
        """After a change, and after each tenth of a job that has gone from `before` to `done`."""
        changed = len(self._model.events_) > self._known_events
        regular = before * _REGULAR_SITTINGS // total < done * _REGULAR_SITTINGS // total
        if (changed or regular) and done < total:
            self.evaluate()

    def evaluate(self) -> float | None:
        self._known_events = len(self._model.events_)
        return self._model._record_score(self._dataset.images, self._dataset.labels)

    def print_result(self, accuracy: float | None) -> None:
        if accuracy is None:
            terminal.note(f"{self._name} has no class that the model knows, so nothing is scored.")
        else:
            terminal.note(f"Accuracy on {self._name}, over the classes learned: {accuracy:.4f}")
