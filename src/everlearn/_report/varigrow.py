"""VariGrow's part of the page."""

from collections import defaultdict
from itertools import chain, islice, zip_longest
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Indices, State
from everlearn._core.wording import counted
from everlearn._data.dataset import Dataset
from everlearn._data.labels import Label
from everlearn._report.arrivals import wave_starts
from everlearn._report.classifier import (
    Predictions,
    accuracy_section,
    confusion_section,
    examine,
    quality_parts,
)
from everlearn._report.experts import attending_experts
from everlearn._report.history import MOST_CONTEXTS, PICTURES, Change, History, Picture, Portrait
from everlearn._report.maps import map_sections
from everlearn._report.page import Section, section
from everlearn._report.pictures import thumbnail
from everlearn._report.words import listed, shown
from everlearn._varigrow.model import VariGrow

_CLASSES_NAMED = 12
_STRAY_SHARE = 0.1


def parts(
    model: VariGrow, facts: State, test: Dataset | None
) -> tuple[History, list[str], list[Section]]:
    """The history, further sentences, and the sections."""
    members = _members(np.array([context["class_counts"] for context in facts["contexts"]], int))
    history = History(facts, _changes(facts, members))
    contexts = range(min(len(members), MOST_CONTEXTS))
    portraits = [_portrait(facts, context, members[context]) for context in contexts]
    sentences, sections = quality_parts(model)
    sections += [history.timeline(), history.contexts(portraits, _source_of_pictures(facts))]
    if test is None:
        sections.append(accuracy_section(facts, history, list(members)))
    else:
        exam = examine(model, test)
        homes = _homes(model, test, exam, members)
        finals = [(context, exam.right[homes == context]) for context in contexts]
        sentences.append(exam.sentence())
        sections += [accuracy_section(facts, history, list(members), finals)]
        sections += [confusion_section(exam), *map_sections(model, test.images)]
    experts, current = facts["contexts"][:MOST_CONTEXTS], facts["current_context"]
    if "experts" in facts:
        sections.append(attending_experts(facts))
    else:
        sections.append(section("Experts", "experts", experts=experts, current=current))
    return history, sentences, sections


def _changes(facts: State, members: NDArray[np.bool_]) -> list[Change]:
    """Each event with the classes that it brought, and the classes that came without an event."""
    events, first_seen = facts["events"], np.array(facts["first_seen"], np.int64)
    contexts = np.array([0, *(event["context"] for event in events)])
    decided = [0, *(event["sample"] for event in events)]
    phases = np.searchsorted([event["start"] for event in events], first_seen, "right")
    strayed = ~members[contexts[phases], np.arange(len(phases))] & members.any(0)
    phases = np.minimum(phases + strayed, len(events))
    brought: dict[tuple[int, int | None], list[Label]] = defaultdict(list)
    starts = wave_starts(first_seen, np.array(facts["class_counts"]), facts["n_seen"])
    for label, phase, start in zip(facts["classes"], phases, starts, strict=True):
        brought[phase, int(start) if start > decided[phase] else None].append(label)

    def remark(new: list[Label]) -> str:
        return f"{counted(len(new), 'new class')} ({listed(new)})" if new else ""

    arrivals = [
        Change("new_classes", start, start, int(contexts[phase]), ["labels"], remark(new))
        for (phase, start), new in brought.items()
        if start is not None
    ]
    noticed = [Change.of(event, remark(brought[k, None])) for k, event in enumerate(events, 1)]
    return sorted(noticed + arrivals, key=lambda change: change.start)


def _members(counts: Indices) -> NDArray[np.bool_]:
    """(contexts, classes), without the few images that strayed over a boundary.

    A stray is rare both for its context and for its class, so a rare class keeps its context.
    """
    for_context = counts.max(1, keepdims=True, initial=0)
    return np.asarray(counts > _STRAY_SHARE * np.minimum(for_context, counts.max(0)))


def _source_of_pictures(facts: State) -> str:
    if facts["image_shape"] is None:
        return "There are no pictures: the model was given vectors."
    if facts["settings"]["replay"] == "stored":
        return "The pictures are of images that the model was taught."
    if facts["pictures"] or not any(context["n_images"] for context in facts["contexts"]):
        return "The model stores no images. Its generative memory drew these."
    return (
        "There are no pictures: the model stores no images, and its memory draws the "
        "backbone's features, not pixels."
    )


def _portrait(facts: State, context: int, members: NDArray[np.bool_]) -> Portrait:
    groups: dict[Label, list[State]] = {facts["classes"][k]: [] for k in np.flatnonzero(members)}
    for entry in facts["pictures"]:
        if entry["context"] == context and entry["label"] in groups:
            groups[entry["label"]].append(entry)
    in_turns = islice(filter(None, chain(*zip_longest(*groups.values()))), PICTURES)
    pictures = [
        Picture(thumbnail(entry["picture"]), shown(entry["label"]))
        for entry in sorted(in_turns, key=itemgetter("label"))
    ]
    names = listed([*groups], _CLASSES_NAMED)
    return Portrait(pictures, {counted(len(groups), "class"): names} if groups else {})


def _homes(
    model: VariGrow, test: Dataset, exam: Predictions, members: NDArray[np.bool_]
) -> Indices:
    """Each test image's context: the most familiar of those that hold its class, or else -1."""
    allowed = np.pad(members, ((0, 0), (0, len(exam.labels) - members.shape[1]))).T[exam.targets]
    energies = np.zeros(allowed.shape)
    if (shared := allowed.sum(1) > 1).any():
        energies[shared] = model.energies(test.select(shared).images, calibrated=True)
    return np.where(allowed.any(1), np.where(allowed, energies, np.inf).argmin(1), -1)
