"""From a record to its bank of known patches, so that the bank follows lessons and corrections."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from everlearn._classifier.knowledge import Knowledge
from everlearn._core.arrays import Floats, softmax
from everlearn._core.block import Indices, State, Tokens, key_of
from everlearn._local.bank import Bank
from everlearn._local.detector import Detector
from everlearn._local.gauge import LocalGauge
from everlearn._local.spots import SpotHead
from everlearn._local.survey import SCORE, Survey, most_images, readings_of, usual_class
from everlearn._stats.copies import near_copies
from everlearn._stats.exam import Retake
from everlearn._stats.head import Fit
from everlearn._storage import model_file
from everlearn._store.lessons import Lessons
from everlearn._store.records import Kept, Records

_MOSTLY = 0.8
BEQUEST = "cells"
"""The kind of blob for a lesson with no picture: what a model file's bank held of it."""


class Inspection(NamedTuple):
    """All that answering needs, and what a model without its lessons needs to go on."""

    detector: Detector
    spots: SpotHead | None
    survey: Survey
    retake: Retake | None = None
    """By `spots`. A model file holds only the exam that it has refined."""

    def state(self) -> State:
        return {"detector": self.detector.state(), "spots": self.spots, "survey": self.survey}

    @classmethod
    def from_state(cls, state: State) -> Self:
        spots = state["spots"] and SpotHead.from_state(state["spots"])
        survey = Survey(*map(np.array, state["survey"]))
        return cls(Detector.from_state(state["detector"]), spots, survey)

    def bequeath(self, lessons: Lessons) -> None:
        bank = self.detector.gauge.bank
        blobs = {
            id_: model_file.pack({"cells": bank.cells[bank.owners == id_], "reading": reading})
            for id_, reading in zip(self.survey.ids.tolist(), self.survey.readings, strict=True)
        }
        lessons.put(BEQUEST, blobs)


class _Sample(NamedTuple):
    records: Records
    classes: Indices
    usual: int | None
    bequests: dict[int, State]
    key: int


class Inspector:
    """It keeps its last bank and survey, since most lessons of a large model change neither."""

    def __init__(self) -> None:
        self._banks: dict[int, Bank] = {}
        self._surveys: dict[int, tuple[Floats, Indices]] = {}

    def inspection(
        self,
        whole: Knowledge,
        settled: tuple[Knowledge, Fit],
        lessons: Lessons,
        tokens_of: Callable[[Indices], Tokens],
    ) -> Inspection | None:
        """The bank is of the `whole`. Its scale is of what has settled, as the head's is."""
        base, fit = settled
        cells = math.prod(whole.edition.front_end.grid)
        everything = _sample(whole, lessons, cells)
        sample = everything if base is whole else _sample(base, lessons, cells)
        if not (everything and sample):
            return None
        self._banks = {each.key: self._bank(each, tokens_of) for each in (everything, sample)}
        block = base.block(lessons, sample.records)
        if sample.key not in self._surveys:
            groups = near_copies(block.inputs, block.targets)
            readings = _readings(sample, self._banks[sample.key], tokens_of, groups)
            self._surveys = {sample.key: (readings, groups)}
        readings, groups = self._surveys[sample.key]
        gauge, spots, retake = LocalGauge.fit(self._banks[everything.key], readings), None, None
        of_rows, has_usual = fit.left_out_novelty(block, groups), sample.usual is not None
        detector = Detector.fit(gauge, of_rows, readings[:, SCORE], groups, has_usual=has_usual)
        if sample.usual is not None:
            logits = fit.left_out_logits(block, groups)
            if fitted := SpotHead.fit(block.ids, readings, sample.classes, logits, sample.usual):
                spots, chances = fitted[0], softmax(fitted[1])
                retake = Retake.of(sample.classes, groups, logits, chances)
        return Inspection(detector, spots, Survey(block.ids, readings), retake)

    def _bank(self, sample: _Sample, tokens_of: Callable[[Indices], Tokens]) -> Bank:
        if sample.key in self._banks:
            return self._banks[sample.key]
        ids, pictured = sample.records["id"], sample.records["kept"] == Kept.ALL
        own = dict(zip(ids[pictured].tolist(), tokens_of(ids[pictured]), strict=True))
        cells = [own[k] if k in own else sample.bequests[k]["cells"] for k in ids.tolist()]
        counts = [*map(len, cells)]
        return Bank.of(np.concatenate(cells), ids.repeat(counts), sample.classes.repeat(counts))


def is_inspected(knowledge: Knowledge) -> bool:
    """Without a backbone, cells tell a defect on good parts, but not one class from another."""
    front_end, counts = knowledge.edition.front_end, knowledge.class_counts()
    if front_end.token_shape:
        return True
    return all(front_end.grid) and bool(counts.max(initial=0) >= _MOSTLY * counts.sum())


def _sample(knowledge: Knowledge, lessons: Lessons, cells: int) -> _Sample | None:
    """None if a class has too few lessons with patches to show what is usual for it."""
    most = min(most_images(cells), knowledge.edition.settings.memory_size)
    ideal = records = knowledge.sample(most)
    blobs: dict[int, bytes] = {}
    if (ideal["kept"] < Kept.ALL).any():
        records = knowledge.with_rows()
        blobs = lessons.get(BEQUEST, records["id"][records["kept"] < Kept.ALL].tolist())
        has_patches = (records["kept"] == Kept.ALL) | np.isin(records["id"], [*blobs])
        records = knowledge.sample(most, records.compress(has_patches))
    classes, wanted = (knowledge.standing[each["target"]] for each in (records, ideal))
    there, ideally = (np.bincount(c, minlength=len(knowledge.labels)) for c in (classes, wanted))
    if not len(records) or (2 * there < ideally).any():
        return None
    place = usual_class(knowledge.class_counts())
    usual = None if place is None else int(knowledge.labels.ids(knowledge.labels.classes())[place])
    facts = [knowledge.edition.reading_key, -1 if usual is None else usual]
    key = key_of(np.concatenate([facts, records["id"], records["kept"], classes]).tobytes())
    bequests = {id_: model_file.unpack(blob) for id_, blob in blobs.items()}
    return _Sample(records, classes, usual, bequests, key)


def _readings(
    sample: _Sample, bank: Bank, tokens_of: Callable[[Indices], Tokens], groups: Indices
) -> Floats:
    ids, pictured = sample.records["id"], sample.records["kept"] == Kept.ALL
    usual = None if sample.usual is None else bank.only(ids[sample.classes == sample.usual])
    readings = np.full((len(ids), 3 + bank.cells.shape[1] if usual else 2), np.nan, np.float16)
    if pictured.any():
        own = ids[pictured]
        readings[pictured] = readings_of(bank, usual, tokens_of(own), own, groups[pictured])
    for row in np.flatnonzero(~pictured):
        reading = sample.bequests[int(ids[row])]["reading"][: readings.shape[1]]
        readings[row, : len(reading)] = reading
    return readings
