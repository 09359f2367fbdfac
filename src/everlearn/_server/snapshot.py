"""The model as it stood after a change. Readers use this, and so never wait for the next."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Block
from everlearn._core.errors import InputError
from everlearn._data.labels import Label
from everlearn._frontend.base import FrontEnd
from everlearn._learner.internals import front_end_of, lesson_reader
from everlearn._learner.predictor import Answers, Predictor, trust_in
from everlearn._storage.stored import learner_of

_HIGHEST_RATE = 0.5
_USUAL_PRECISION = 0.99


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Of a model that knows at least one class. `counts` are in the order of its columns.

    Attributes:
        unknown_rate: The one that was asked for, or the lowest that the lessons can keep.
        precision: The one that was asked for. Else 99% if the lessons show it, or None.
        least_confidence: An answer below it needs review. With no `precision` it is 99%.
        complaint: Why the lessons do not show that precision, or else nothing.
    """

    front_end: FrontEnd
    predictor: Predictor
    unknown_rate: float
    counts: dict[Label, int]
    keeps_originals: bool
    has_maps: bool
    precision: float | None
    least_confidence: float
    complaint: str

    @classmethod
    def of(cls, model: Any, unknown_rate: float, precision: float | None) -> Self | None:
        if not len(model.classes_):
            return None
        counts, keeps = learner_of(model).class_counts(), lesson_reader(model).keeps_originals
        nothing = (predictor := model.predictor()).answer([])
        rate = max(unknown_rate, min(nothing.least_rate, _HIGHEST_RATE))
        trust, has_maps = trust_in(predictor), nothing.maps is not None
        rate_of_right = precision or _USUAL_PRECISION
        review: tuple[float | None, float, str] = None, _USUAL_PRECISION, ""
        if precision or not trust.complaint(rate_of_right):
            review = rate_of_right, trust.threshold(rate_of_right), trust.complaint(rate_of_right)
        return cls(front_end_of(model), predictor, rate, counts, keeps, has_maps, *review)

    def answer(self, block: Block) -> tuple[Answers, NDArray[np.bool_], NDArray[np.bool_]]:
        """Also whether each image is unknown, and whether it needs review."""
        answers = self.predictor.answer(block)
        unknown = replace(answers, least_rate=0).is_unknown(self.unknown_rate)
        return answers, unknown, unknown | (answers.confidence < self.least_confidence)


def check_servable(model: Any) -> None:
    if (method := getattr(model, "method", "monitor")) != "varigrow":
        raise InputError(f"only a varigrow model can be served, but this is a {method} file")
    if model.settings["backbone"] == "vectors":
        raise InputError("the server takes images, but this model takes vectors")


def reading_of(front_end: FrontEnd) -> str:
    """The same for front ends that take each other's blocks."""
    # Servers' folders store this digest, and those of 0.4.0 knew only squares, with no width.
    spec = repr(front_end.spec).replace(", width=None", "")
    facts = [front_end.record(), spec, front_end.width]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
