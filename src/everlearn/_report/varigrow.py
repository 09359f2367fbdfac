"""VariGrow's part of the page. No other part of the report looks inside it."""

from itertools import chain, islice, zip_longest
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Indices
from everlearn._data.dataset import Dataset
from everlearn._frontend.base import Views
from everlearn._report.classifier import (
    Predictions,
    accuracy_section,
    confusion_section,
    examine,
    labels_by_number,
)
from everlearn._report.history import MOST_CONTEXTS, History, Picture, Portrait
from everlearn._report.page import Section, section
from everlearn._report.pictures import thumbnail
from everlearn._report.words import counted, listed, shown
from everlearn._varigrow.expert import Expert
from everlearn._varigrow.learner import VariGrow

_PICTURES = 12
_CLASSES_NAMED = 12
_STRAY_SHARE = 0.1


class ExpertSize(NamedTuple):
    """In parameters."""

    full: int
    pruned: int


def describe(model: VariGrow, test: Dataset | None) -> tuple[History, list[str], list[Section]]:
    """The history, further sentences, and the sections."""
    members = _members(model._tracker.census.counts)
    history = History(model.n_seen_, model.events_, _arrivals(model, members), model._tracker)
    contexts = range(min(model.n_contexts_, MOST_CONTEXTS))
    portraits = [_portrait(model, context, members[context]) for context in contexts]
    sections = [
        history.timeline(),
        history.contexts(portraits, _source_of_pictures(model)),
    ]
    sentences = []
    if test is None:
        sections.append(accuracy_section(model, history, list(members)))
    else:
        exam = examine(model, test)
        homes = _homes(model, test, exam, members)
        finals = [(context, exam.right[homes == context]) for context in contexts]
        sections += [accuracy_section(model, history, list(members), finals)]
        sections += [confusion_section(exam)]
        sentences.append(exam.sentence())
    sizes = [_size(model, model._experts[context]) for context in contexts]
    sections.append(section("Experts", "experts", sizes=sizes, current=model._tracker.current))
    return history, sentences, sections


def _arrivals(model: VariGrow, members: NDArray[np.bool_]) -> list[str]:
    """The classes first met after each change, or just before it as strays."""
    events, labels = model.events_, labels_by_number(model)
    phases = np.searchsorted([e.start for e in events], model._tracker.census.arrivals, "right")
    contexts = np.array([0, *(event.context for event in events)])
    phases += ~members[contexts[phases], np.arange(len(phases))]
    brought = [
        sorted(labels[number] for number in np.flatnonzero(phases == phase))
        for phase in range(1, len(contexts))
    ]
    return [f"{counted(len(new), 'new class')} ({listed(new)})" if new else "" for new in brought]


def _members(counts: Indices) -> NDArray[np.bool_]:
    """(contexts, classes), without the few images that strayed over a boundary.

    A stray is rare both for its context and for its class, so a rare class keeps its context.
    """
    for_context = counts.max(1, keepdims=True, initial=0)
    return np.asarray(counts > _STRAY_SHARE * np.minimum(for_context, counts.max(0)))


def _source_of_pictures(model: VariGrow) -> str:
    if model._settings.replay == "stored":
        return "The pictures come from the model's replay memory."
    if model._front_end.width:
        return (
            "There are no pictures: the model stores no images, and its memory draws the "
            "backbone's features, not pixels."
        )
    return "The model stores no images. Its generative memory drew these."


def _portrait(model: VariGrow, context: int, members: NDArray[np.bool_]) -> Portrait:
    labels, memory = labels_by_number(model), model._memory
    numbers = sorted(np.flatnonzero(members).tolist(), key=labels.__getitem__)
    groups = [
        [(labels[number], image) for image in memory.pictures(context, number, _PICTURES)]
        for number in numbers
    ]
    in_turns = islice(filter(None, chain(*zip_longest(*groups))), _PICTURES)
    pictures = [
        Picture(thumbnail(image), shown(label))
        for label, image in sorted(in_turns, key=itemgetter(0))
    ]
    names = listed([labels[number] for number in numbers], _CLASSES_NAMED)
    return Portrait(pictures, {counted(len(numbers), "class"): names} if numbers else {})


def _homes(
    model: VariGrow, test: Dataset, exam: Predictions, members: NDArray[np.bool_]
) -> Indices:
    """Each test image's context: the most familiar of those that hold its class, or else -1."""
    allowed = np.pad(members, ((0, 0), (0, len(exam.labels) - members.shape[1]))).T[exam.targets]
    energies = np.zeros(allowed.shape)
    if (shared := allowed.sum(1) > 1).any():
        images = model._read(test.select(shared).images)
        energies[shared] = (
            model._committee().energies(Views.of(model._front_end.complete(images))).numpy()
        )
    return np.where(allowed.any(1), np.where(allowed, energies, np.inf).argmin(1), -1)


def _size(model: VariGrow, expert: Expert) -> ExpertSize:
    network = expert.network
    full = network.widened(model._plan.widths, seed=0)
    pruned = network if expert.masks is None else network.pruned(expert.masks)
    return ExpertSize(*(sum(p.numel() for p in net.parameters()) for net in (full, pruned)))
