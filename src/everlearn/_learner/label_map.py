"""From a caller's labels to class ids, which are never changed or used again."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Indices
from everlearn._core.errors import InputError
from everlearn._data.labels import Label

UNKNOWN = -1


class LabelMap:
    """Ids count up in order of arrival. Merged ids share a label, and the lowest stands for all."""

    def __init__(self, labels: Iterable[Label | None] = ()) -> None:
        self.by_id = list(labels)
        """None for an id that is retired."""
        self._ids: dict[Label, int] = {}
        for id_, label in enumerate(self.by_id):
            if label is not None:
                self._ids.setdefault(label, id_)

    def __len__(self) -> int:
        """The number of ids."""
        return len(self.by_id)

    def __contains__(self, label: object) -> bool:
        return label in self._ids

    def classes(self) -> list[Label]:
        return sorted(self._ids)

    def columns(self) -> NDArray[Any]:
        """For each id, its place in `classes()`, or `UNKNOWN`."""
        places: dict[Label | None, int] = {label: k for k, label in enumerate(self.classes())}
        return np.array([places.get(label, UNKNOWN) for label in self.by_id], np.int64)

    def per_class(self, by_id: Indices) -> Indices:
        """Counts whose last axis runs over the first ids, summed in the order of `classes()`."""
        sums = np.zeros((len(self._ids) + 1, *by_id.shape[-2::-1]), np.int64)  # `UNKNOWN` is last
        np.add.at(sums, self.columns()[: by_id.shape[-1]], by_id.T)
        return sums[:-1].T

    def ids(self, labels: Iterable[Label]) -> Indices:
        """`UNKNOWN` for a label that has none."""
        return np.array([self._ids.get(label, UNKNOWN) for label in labels], np.int64)

    def check_type(self, labels: Sequence[Label]) -> None:
        earlier = next(iter(self._ids), None)
        if labels and earlier is not None and type(labels[0]) is not type(earlier):
            raise InputError(
                f"this model's labels are like {earlier!r}, but these are like {labels[0]!r}; "
                "use integers or strings throughout"
            )

    def enrol(self, labels: Sequence[Label]) -> Indices:
        """Their ids, with new ones for new labels."""
        for label in labels:
            if label not in self._ids:
                self._ids[label] = len(self.by_id)
                self.by_id.append(label)
        return self.ids(labels)

    def replacing(self, old: Label, new: Label | None) -> "LabelMap":
        """With `old` renamed, or retired."""
        return LabelMap(new if label == old else label for label in self.by_id)
