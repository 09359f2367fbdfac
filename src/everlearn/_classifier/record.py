"""The one record of what a model was taught. Its statistics and its head follow from it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from everlearn._classifier.edition import Edition
from everlearn._classifier.history import Change, History, change_at
from everlearn._classifier.inspection import Inspection, Inspector, is_inspected
from everlearn._classifier.knowledge import Counted, Knowledge
from everlearn._classifier.stream import Stream, contexts_at, n_contexts
from everlearn._classifier.tutor import Tutor
from everlearn._core.block import Block, Indices, State, Tokens, key_of
from everlearn._core.errors import InputError
from everlearn._core.events import Event
from everlearn._experts.panel import Panel
from everlearn._learner.label_map import LabelMap
from everlearn._stats.copies import near_copies, repeated_shots
from everlearn._stats.exam import Exam
from everlearn._stats.head import FEW_IMAGES, Fit, Head
from everlearn._storage import model_file
from everlearn._store.entries import Entry
from everlearn._store.lessons import Lessons
from everlearn._store.records import NONE, NOTHING, Delta, Index, joined

_HELD_OUT = 2000
_TO_RESUME = 1024  # images that stand for the contexts after a correction


class _Split(NamedTuple):
    """The settled images and their fit, and the ids of any later ones, at a `length` of the log."""

    base: Knowledge
    settled: int
    fit: Fit | None
    exam: Exam | None
    latest: Indices
    length: int


class Record:
    """One thread at a time may use it."""

    def __init__(self, lessons: Lessons, knowledge: Knowledge, stream: Stream) -> None:
        self.lessons, self.knowledge, self.stream = lessons, knowledge, stream
        self._joins = False  # whether the next entry is more of the last change
        self._start: tuple[State, Panel] | None = None  # where the coming change began
        self.counted: Counted | None = None
        self.tutor, self._inspector = Tutor(), Inspector()
        self._history = History()
        self._fit: tuple[int, Fit, Exam] | None = None
        self._split: _Split | None = None

    @classmethod
    def begin(cls, knowledge: Knowledge, stream: Stream, lessons: Lessons, deed: str = "") -> Self:
        """A log whose first entry is all of `knowledge`, whose blobs `lessons` already holds."""
        knowledge.edition.store(lessons)
        facts = {"deed": deed, "time": time.time()} if deed else {}
        lessons.append(Entry("open", Delta(NOTHING.before, knowledge.index.all()), facts))
        return cls(lessons, knowledge, stream)

    # Changing

    def begin_change(self, *, resumed: bool = False) -> None:
        """All entries until the next call are one change, which if `resumed` is the last lesson."""
        self._joins, self._start = False, None
        if resumed and (changes := self._changes()).done and not changes.undone:
            end = changes.done[-1].last_move.stop
            self._joins = isinstance(self.lessons.facts(end - 1, end)[0].get("deed"), dict)

    @contextmanager
    def step(self) -> Iterator[State]:
        """Wholly or not at all. Yields the marks of where it stands."""
        knowledge, joins = self.knowledge, self._joins
        length, marks = len(self.lessons.kinds), self.marks()
        self._start = self._start or (marks, knowledge.panel)
        try:
            yield marks
        except BaseException:
            del self.lessons.kinds[length:]
            self.knowledge, self._joins = knowledge, joins
            self.stream = self._stream_at(marks, knowledge.edition)
            raise

    def commit(self, knowledge: Knowledge, delta: Delta, deed: object) -> None:
        """Within a `step`. What changes nothing is left out of the history."""
        old = self.knowledge
        if any(map(len, delta)) or _outline(knowledge) != _outline(old):
            facts = {"deed": deed, "time": time.time()}
            if self._start and not self._joins:
                facts |= self._start[0]
                self._store(self._start[1])
            self.lessons.append(Entry("more" if self._joins else "change", delta, facts))
            self.knowledge, self._joins = knowledge, True

    def correct(self, knowledge: Knowledge, delta: Delta, deed: str) -> None:
        with self.step() as marks:
            self.commit(knowledge, delta, deed)
            self.stream = self._stream_at({**marks, "settled": marks["n_seen"]}, knowledge.edition)

    def undo(self) -> None:
        if not (done := self._changes().done):
            raise InputError("there is nothing to undo")
        self._take_back(done[-1].last_move, "undo")

    def redo(self) -> None:
        if not (undone := self._changes().undone):
            raise InputError("there is nothing to redo")
        self._take_back(undone[-1].last_move, "redo")

    def marks(self) -> State:
        return {
            **_outline(self.knowledge),
            "panel": self.knowledge.panel.key,
            **self.stream.marks(),
        }

    def note_save(self) -> str:
        """The digest by which a model file that is written now will find its place in the log."""
        digest = self.knowledge.digest()
        if self.lessons.kinds[-1] != f"save {digest}":
            self._store(self.knowledge.panel)
            self.lessons.append(Entry(f"save {digest}", NOTHING, self.marks()))
        return digest

    def _take_back(self, entries: range, kind: str) -> None:
        now, (marks,) = self.knowledge, self.lessons.facts(entries.start, entries.start + 1)
        deltas = [each.reversed() for each in self.lessons.deltas(entries.start, entries.stop)]
        touched = joined(part for delta in deltas for part in delta)["id"]
        delta = now.index.delta_to(now.index.after(reversed(deltas)), touched)
        panel = stored_panel(self.lessons, marks["panel"])
        then = replace(now.after(delta, LabelMap(marks["labels"])), panel=panel)
        if marks["edition"] != now.edition.key:
            edition = Edition.stored(self.lessons, marks["edition"], now.edition.settings.device)
            then = replace(then, edition=edition)
        with self.step() as before:
            self._store(now.panel)
            self.lessons.append(Entry(kind, delta, before))
            self.knowledge, self.stream = then, self._stream_at(marks, then.edition)
        self.begin_change()

    def _store(self, panel: Panel) -> None:
        """Only once an entry names it, since most rounds in a long lesson are soon overtaken."""
        if not self.lessons.get("panel", [panel.key]):
            self.lessons.put("panel", {panel.key: model_file.pack(panel.state())})

    def _stream_at(self, marks: State, edition: Edition) -> Stream:
        return self.stream.at(marks, (edition.settings, edition.front_end))

    # The history

    def history(self, latest: int | None = None) -> list[Change]:
        """The changes that stand, oldest first."""
        opening = range(first := self.lessons.kinds.index("open"), first + 1)
        has_opening = "deed" in self.lessons.facts(opening.start, opening.stop)[0]
        changes = [*[opening] * has_opening, *(step.change for step in self._changes().done)]
        return [change_at(self.lessons, entries) for entries in changes[-(latest or 0) :]]

    def steps(self, most: int) -> tuple[list[Change], list[Change]]:
        """What `undo` would take back, and what `redo` would do again, the next first."""
        done, undone = (
            [change_at(self.lessons, step.change) for step in steps[: -most - 1 : -1]]
            for steps in (self._changes().done, self._changes().undone)
        )
        return done, undone

    def past_ids(self) -> tuple[Indices, Indices]:
        """Of the images that changes which stand have taken away, and of all in the log."""
        deltas = self.lessons.deltas(0, len(self.lessons.kinds))
        taken = joined(deltas[k].before for step in self._changes().done for k in step.change)["id"]
        removed = taken[self.knowledge.index.find(taken)["target"] == NONE]
        return removed, joined(delta.after for delta in deltas)["id"]

    def _changes(self) -> History:
        return self._history.of(self.lessons.kinds)

    # What follows from it

    def count(self, knowledge: Knowledge) -> Counted:
        earlier = self.counted
        self.counted = (earlier.of if earlier else Counted.afresh)(knowledge, self.lessons)
        return self.counted

    def head(self) -> Head:
        """The latest few images enter only its class means, so that asking after each is cheap."""
        whole = self.knowledge
        split = self._split_now()
        if split.fit is None:
            return self.fit(whole).head
        latest = whole.index.find(split.latest)
        latest = latest.compress(latest["target"] != NONE)
        arrivals = whole.block(self.lessons, latest.take(latest["position"].argsort()))
        return split.fit.with_arrivals(arrivals, int(arrivals.targets.max(initial=0)) + 1)

    def inspection(self) -> Inspection | None:
        whole = self.knowledge
        if not is_inspected(whole):
            return None
        split = self._split_now()
        has_news = split.fit and len(split.latest)
        base = split.base if has_news else whole
        settled = base, split.fit or self.fit(whole)
        return self._inspector.inspection(whole, settled, self.lessons, self._tokens)

    def exam(self, inspection: Inspection | None) -> Exam:
        """By the experts if they have a say, or else by any spots, and by the class statistics."""
        whole = self.knowledge
        split = self._split_now()
        base, fit, exam = split.base, split.fit, split.exam
        if not (fit and exam):
            base, (fit, exam) = whole, self._fitted(whole)
        retake = inspection.retake if inspection else None
        if whole.panel.readout:
            retake = self.tutor.retake(base, whole.panel, self.lessons, fit)
        return exam.refined(retake) if retake else exam

    def _tokens(self, ids: Indices) -> Tokens:
        knowledge, front_end = self.knowledge, self.knowledge.edition.front_end
        if front_end.token_shape:
            return self.tutor.tokens(knowledge, self.lessons, ids)
        images = knowledge.edition.block(self.lessons, knowledge.index.find(ids)).images
        parts = np.array_split(images, 1 + len(images) // 16)
        return np.concatenate([front_end.cells_of(part).round().astype(np.int8) for part in parts])

    def _split_now(self) -> _Split:
        self._split = self._split_as_it_was() or self._split_anew()
        return self._split

    def _split_anew(self) -> _Split:
        whole, settled = self.knowledge, self.stream.settled
        base, records = whole.before(settled), whole.index.all()
        fit, exam = self._fitted(base) if base.class_counts().sum() >= FEW_IMAGES else (None, None)
        latest = records["id"][records["position"] >= settled]
        return _Split(base, settled, fit, exam, latest, len(self.lessons.kinds))

    def _split_as_it_was(self) -> _Split | None:
        """If no entry since has touched a settled image. That takes no pass over all of them."""
        split, whole, length = self._split, self.knowledge, len(self.lessons.kinds)
        if (
            not split
            or split.settled != self.stream.settled
            or split.base.edition is not whole.edition
        ):
            return None
        known = split.base.standing[:-1]
        touched = joined(
            part for each in self.lessons.deltas(split.length, length) for part in each
        )
        if (touched["position"] < split.settled).any() or not np.array_equal(
            known, whole.standing[: len(known)]
        ):
            return None
        return split._replace(latest=np.union1d(split.latest, touched["id"]), length=length)

    def fit(self, knowledge: Knowledge) -> Fit:
        return self._fitted(knowledge)[0]

    def _fitted(self, knowledge: Knowledge) -> tuple[Fit, Exam]:
        key = _fit_key(knowledge)
        if self._fit is None or self._fit[0] != key:
            edition, moments = knowledge.edition, self.count(knowledge).by_class()
            most = min(edition.settings.memory_size, _HELD_OUT)  # so the model file has them all
            held_out = knowledge.block(self.lessons, knowledge.sample(most))
            kind = {
                "on_patches": edition.settings.on_patches,
                "evens": edition.front_end.has_motifs,
            }
            groups = near_copies(held_out.inputs, held_out.targets)
            fit = Fit(moments, edition.units, held_out, earlier=None, groups=groups, **kind)
            shots = repeated_shots(held_out.inputs, held_out.targets, groups)
            self._fit = key, fit, fit.exam(held_out, shots)
        return self._fit[1:]

    def by_context(self, events: Sequence[Event]) -> list[Block]:
        """Some lessons of each context, in their order."""
        knowledge, contexts = self.knowledge, range(n_contexts(events))
        groups = contexts_at(knowledge.with_rows()["position"], events)
        records = knowledge.sample(max(_TO_RESUME, 200 * len(contexts)), groups=groups)
        records = records.take(records["position"].argsort(kind="stable"))
        block, own = (
            knowledge.block(self.lessons, records),
            contexts_at(records["position"], events),
        )
        return [block[own == context] for context in contexts]


def stored_panel(lessons: Lessons, key: int) -> Panel:
    return Panel.from_state(model_file.unpack(*lessons.need("panel", [key])))


def knowledge_in(lessons: Lessons, edition: Edition) -> Knowledge:
    """As the log leaves it, which ends in a save."""
    (marks,) = lessons.facts(len(lessons.kinds) - 1, len(lessons.kinds))
    index = Index().after(lessons.deltas(0, len(lessons.kinds)))
    knowledge = Knowledge.of(edition, LabelMap(marks["labels"]), index)
    knowledge = replace(knowledge, panel=stored_panel(lessons, marks["panel"]))
    if lessons.kinds[-1] != f"save {knowledge.digest()}":
        raise lessons.damage("its changes do not add up")
    return knowledge


def _outline(knowledge: Knowledge) -> State:
    return {"edition": knowledge.edition.key, "labels": knowledge.labels.by_id}


def _fit_key(knowledge: Knowledge) -> int:
    """A new name for a class changes no fit."""
    records, opening = knowledge.index.all(), knowledge.edition.opening
    of_opening = knowledge.standing[: len(opening.moments.counts) if opening else 0]
    parts = records["id"], knowledge.standing[records["target"]], records["kept"] > 0, of_opening
    return key_of(np.concatenate([[knowledge.edition.key], *parts]).tobytes())
