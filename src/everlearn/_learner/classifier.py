"""What the learners that use labels share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from everlearn._core.block import Images, Indices, State
from everlearn._core.errors import InputError
from everlearn._data.images import ImagesLike
from everlearn._data.labels import Label, LabelsLike, as_labels
from everlearn._learner.base import Learner, SettingsT
from everlearn._learner.scorecard import Scorecard


class Classifier(Learner[SettingsT]):
    """Numbers the classes in order of arrival, and shows them to the caller sorted."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._numbers: dict[Label, int] = {}
        self._scorecard = Scorecard()

    @property
    def classes_(self) -> NDArray[Any]:
        """Every label offered so far, sorted."""
        return np.array(sorted(self._numbers))

    def predict(self, images: ImagesLike) -> NDArray[Any]:
        """The most probable label of each image."""
        best: Indices = self.predict_proba(images).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, images: ImagesLike) -> NDArray[np.float32]:
        """(N, classes) probabilities, with columns in the order of `classes_`."""
        known = self._probabilities(self._working(images)).numpy()
        padded = np.pad(known, ((0, 0), (0, len(self._numbers) - known.shape[1])))
        return padded[:, [self._numbers[label] for label in sorted(self._numbers)]]

    def novelty(self, images: ImagesLike) -> NDArray[np.float32]:
        """One number for each image; higher is less familiar."""
        return self._novelty(self._working(images)).numpy()

    def _record_score(self, images: ImagesLike, labels: LabelsLike) -> float | None:
        """Note the present accuracy by class, for the report. Returns that over all images.

        Classes match by name, and those not met yet are left out.
        """
        working = self._working(images)
        numbers = {str(label): number for label, number in self._numbers.items()}
        names = map(str, as_labels(labels, len(working)))
        targets = np.array([numbers.get(name, -1) for name in names], np.int64)
        met = np.flatnonzero(targets >= 0)
        if not len(met):
            return None
        own = self._probabilities(working[met[self._ranks.shard(len(met))]]).argmax(1)
        guesses = self._ranks.join(own, len(met)).numpy()
        self._scorecard.add(self._n_seen, targets[met], guesses, len(self._numbers))
        return float(np.mean(guesses == targets[met]))

    @abstractmethod
    def _probabilities(self, images: Images) -> Tensor:
        """By class number. Columns for the latest classes may be missing."""

    @abstractmethod
    def _novelty(self, images: Images) -> Tensor: ...

    def _check_labels(self, labels: LabelsLike, count: int) -> Sequence[Label]:
        if labels is None:
            raise InputError(f"{self._METHOD} needs labels; for images without them use cudos")
        checked = as_labels(labels, count)
        earlier = next(iter(self._numbers), None)
        if checked and earlier is not None and type(checked[0]) is not type(earlier):
            raise InputError(
                f"this model's labels are like {earlier!r}, but these are like {checked[0]!r}; "
                "use integers or strings throughout"
            )
        return checked

    def _encode_labels(self, labels: Sequence[Label], count: int) -> Indices:
        numbers = self._numbers
        return np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.int64)

    def _header(self) -> dict[str, Any]:
        return {**super()._header(), "classes": sorted(self._numbers)}

    def _state(self) -> State:
        own = {"labels": list(self._numbers), "scorecard": self._scorecard.state()}
        return {**super()._state(), **own}

    def _restore(self, header: dict[str, Any], state: State) -> None:
        self._numbers = {label: number for number, label in enumerate(state["labels"])}
        self._scorecard.restore(state["scorecard"])
        super()._restore(header, state)


class LogitClassifier(Classifier[SettingsT]):
    """One whose probabilities are the softmax of its logits, and its novelty their free energy."""

    @abstractmethod
    def _logits(self, images: Images) -> Tensor: ...

    def _probabilities(self, images: Images) -> Tensor:
        return self._logits(images).softmax(1)

    def _novelty(self, images: Images) -> Tensor:
        return -self._logits(images).logsumexp(1)
