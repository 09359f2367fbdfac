"""VariGrow on fixed features: it keeps every lesson, and answers by a head made from them."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from everlearn._classifier import corrections, description, inheritance, saving
from everlearn._classifier.answering import Answering, panel_in
from everlearn._classifier.correctable import TYPICAL_PICTURES, Correctable
from everlearn._classifier.edition import Edition
from everlearn._classifier.history import Change, Lesson
from everlearn._classifier.knowledge import Knowledge
from everlearn._classifier.record import Record
from everlearn._classifier.stream import Stream
from everlearn._classifier.suspects import Suspect
from everlearn._classifier.teaching import deed_of, held_records, recover_rows
from everlearn._classifier.tutor import Tutor
from everlearn._core.block import Block, Indices, State, join
from everlearn._core.errors import InputError
from everlearn._core.events import event_from_json
from everlearn._core.files import PathLike
from everlearn._data.images import ImagesLike
from everlearn._data.labels import Label
from everlearn._experts.expert import Career
from everlearn._experts.panel import Panel
from everlearn._experts.rounds import Round
from everlearn._frontend.base import FrontEnd
from everlearn._frontend.choice import saved_front_end
from everlearn._learner.graph import Graph, answering_graph
from everlearn._learner.journal import synchronised
from everlearn._learner.label_map import LabelMap
from everlearn._learner.predictor import Predictor
from everlearn._learner.reporter import Reporter
from everlearn._storage import model_file
from everlearn._store.database import LockedError
from everlearn._store.lessons import Lessons, lessons_path
from everlearn._store.records import NONE, Index, Kept
from everlearn._store.token_cache import tokens_path

if TYPE_CHECKING:
    from everlearn._monitor.spots import Spots

T = TypeVar("T")

BLOCK = 64
_IMAGES_PER_STEP = 8 * BLOCK  # where nobody listens for progress
_MOST_IN_REFERENCE = 2048
_PATIENCE_TO_ANSWER, _PATIENCE = 0.2, 5.0  # seconds, with lessons that another program holds


class _File(NamedTuple):
    """A model file that has been opened. It is enough to answer by, until more is asked."""

    path: Path
    edition: Edition
    state: State
    stream: Stream
    lessons: Lessons | None
    was_locked: bool = False


class LessonClassifier(Correctable):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._file: _File | None = None
        self._attached: Record | None = None
        self._answering: Answering | None = None
        self._together = 0
        self.defers_rounds = False
        """Whether its owner runs each `due_round`, so that a lesson need not wait for it."""
        self.is_behind = False
        """Whether the file that it came from lacks changes that its lessons hold."""

    # Teaching

    @contextmanager
    def one_change(self, *, resumed: bool = False) -> Iterator[None]:
        """One `undo` takes back all that is done in here, and, if `resumed`, the lesson before."""
        with self._locks.stream:
            if not self._together and (self._attached or (resumed and self._file)):
                self._record.begin_change(resumed=resumed)
            self._together += 1
            try:
                yield
            finally:
                self._together -= 1

    def _new_front_end(self, first: ImagesLike) -> FrontEnd:
        return super()._new_front_end(first).giving_tokens(self._settings.sees_detail)

    def _reader(self, front_end: FrontEnd) -> FrontEnd:
        return front_end.keeping_originals()

    def _offer(self, stream: Block, labels: Sequence[Label], reporter: Reporter) -> None:
        if not self._teaching:
            reporter.enter_context(self.one_lesson())  # which ends with the call
        done, size = 0, BLOCK if reporter.is_heard else _IMAGES_PER_STEP
        while done < len(stream):
            part = slice(done, done + size - self._n_seen % size)
            self._change(partial(self._teach, join([stream[part]]), labels[part]))
            if not self._n_seen % _IMAGES_PER_STEP:
                self._train(flushing=False)
            reporter.report(self._n_seen, self._events, None)
            done = part.stop

    def _teach(self, given: Block, names: Sequence[Label]) -> None:
        record, teaching = self._record, self._teaching
        old, labels = record.knowledge, LabelMap(record.knowledge.labels.by_id)
        given = self._front_end.complete(given)
        block = replace(old.edition.rounded(given), targets=labels.enrol(names))
        held, positions = held_records(old, given), record.stream.n_seen + np.arange(len(block))
        assert teaching
        with record.step():
            record.stream.take(block, record.by_context, BLOCK)
            recover_rows(old, record.lessons, given, held)
            new, delta = teaching.take(
                old, record.lessons, block, labels, held, positions, time.time()
            )
            record.commit(new, delta, deed_of(old, new, delta))
            record.tutor.keep(record.knowledge, block)

    def _settle(self, reporter: Reporter) -> None:
        def settle() -> None:
            with self._record.step():
                self._record.stream.settle()

        self._change(settle)
        self._train(flushing=True)
        reporter.report(self._n_seen, self._events, None)

    def _change(self, action: Callable[[], T]) -> T:
        with self.one_change(), self._locks.step:
            record = self._record
            before = record.knowledge, record.stream.settled

            def follow() -> None:
                if before != (self._record.knowledge, self._record.stream.settled):
                    self._answering = None
                self._follow_record()

            try:
                outcome = action()
                follow()
            except BaseException:  # an interrupt may come while it follows, too
                follow()
                raise
            return outcome

    def _follow_record(self) -> None:
        knowledge, stream = self._record.knowledge, self._record.stream
        vars(self).update(
            _settings=knowledge.edition.settings,
            _front_end=knowledge.edition.front_end,
            _has_front_end=True,
            _labels=knowledge.labels,
            _n_seen=stream.n_seen,
            _events=[*stream.events],
            _scorecard=self._scorecard.until(stream.n_seen, len(knowledge.labels)),
        )

    # Experts

    @synchronised
    def due_round(self, *, flushing: bool = True) -> Round | None:
        """The training that the experts are due for, if any. Give what it leads to to `adopt`."""
        if not self._n_seen or not self._front_end.token_shape:
            return None
        record, knowledge = self._record, self._record.knowledge
        if not record.tutor.is_due(knowledge, flushing=flushing):
            return None
        return record.tutor.round(knowledge, record.lessons, record.fit(knowledge), self._n_seen)

    def adopt(self, due: Round, panel: Panel) -> bool:
        """False if a correction or an undo has overtaken the round. Later lessons do not."""

        def adopt() -> bool:
            record = self._record
            if stands := record.tutor.stands(due, record.knowledge, self._n_seen):
                record.knowledge = replace(record.knowledge, panel=panel)
            return stands

        return self._change(adopt)

    @synchronised
    def careers(self) -> list[Career]:
        """Of the experts that have a say."""
        panel = self._current().panel if self._labels.classes() else Panel()
        return [expert.career for expert in panel.experts if panel.readout]

    def _train(self, *, flushing: bool) -> None:
        """Questions are answered meanwhile."""
        if not self.defers_rounds and (due := self.due_round(flushing=flushing)):
            self.adopt(due, due.run())

    def _correct(self, correction: Callable[[], None]) -> None:
        """Experts that it has cost are replaced at once, or by the `flush` that ends a group."""
        panel = self._change(lambda: self._record.knowledge.panel)
        self._change(correction)
        if not self._together and self._record.knowledge.panel is not panel:
            self._train(flushing=True)

    # Answering

    def _predictor(self) -> Predictor:
        return self._current().predictor(self._front_end, self._labels, self._taught_by_id())

    def _taught_by_id(self) -> Indices:
        """The images of each class, under the id that stands for it."""
        file = self._file
        by_id = file.state["statistics"]["counts"] if file else None
        counts = self._counts() if by_id is None else self._labels.per_class(by_id)
        taught = np.zeros(len(self._labels), np.int64)
        taught[self._labels.ids(self._labels.classes())] = counts
        return taught

    def _current(self) -> Answering:
        if not self._answering:
            record = self._record
            panel = record.tutor.present(record.knowledge, record.lessons, self._n_seen)
            head, inspection = record.head(), record.inspection()
            self._answering = Answering(head, panel, inspection, record.exam(inspection))
        return self._answering

    @synchronised
    def energies(self, images: ImagesLike, *, calibrated: bool) -> NDArray[np.float32]:
        block = self._front_end.complete(self._read(images))
        return self._record.stream.energies(block, self._record.by_context)

    def _graph(self) -> Graph:
        some = self._sample(TYPICAL_PICTURES)
        pictures = [*self.pictures(some.ids.tolist()).values()]
        return answering_graph(self.predictor(), pictures if self._front_end.spec else some.inputs)

    def _reference(self) -> Block:
        return self._sample(_MOST_IN_REFERENCE)

    def _spots(self) -> "Spots | None":
        from everlearn._monitor.spots import Spots  # with SciPy, slow to import

        inspection = self._current().inspection if self._front_end.token_shape else None
        return inspection and Spots.of_model(inspection.detector, inspection.survey)

    def _sample(self, most: int) -> Block:
        knowledge = self._record.knowledge
        return knowledge.block(self._record.lessons, knowledge.sample(most))

    # Correcting

    def _merge(self, names: Sequence[Label], into: Label) -> None:
        self._correct(lambda: corrections.merge(self._record, names, into))

    def _forget(self, name: Label) -> None:
        self._correct(lambda: corrections.forget(self._record, name))

    def _unlearn(self, wrong: Block) -> None:
        self._correct(lambda: corrections.unlearn(self._record, wrong))

    def undo(self) -> None:
        self._check_begun("undo")
        self._change(lambda: self._record.undo())
        self._notes.pop("fingerprint", None)  # a stopped job has nothing to go on from

    def redo(self) -> None:
        self._check_begun("redo")
        self._change(lambda: self._record.redo())

    def rebuild(self, changes: Mapping[str, Any], advance: Callable[[int], None]) -> None:
        with self._locks.stream, self._locks.step:
            self._check_fitted()
            if edition := corrections.rebuilt(self._record, changes, advance):
                self._change(lambda: corrections.rebuild(self._record, edition, changes))
                self._train(flushing=True)

    def drop_undo(self) -> None:
        with self._locks.stream, self._locks.step:
            if self._has_begun:
                self._attached = corrections.without_history(self._record)

    def inherit(self, pictures: Mapping[int, bytes], earlier: Self | None, deed: str) -> None:
        """Take in pictures of its images, and the model that it was before `deed`, if given."""
        with self._locks.stream, self._locks.step:
            if not self._has_begun:
                return
            inheritance.add_pictures(self._record, pictures)
            if earlier and earlier._has_begun:  # noqa: SLF001
                inheritance.add_pictures(first := earlier._record, pictures)  # noqa: SLF001
                self._attached = inheritance.continued(first, self._record, deed)

    def _check_begun(self, action: str) -> None:
        if not self._has_begun:
            raise InputError(f"there is nothing to {action}")

    # Describing

    @synchronised
    def lessons(self) -> list[Lesson]:
        return description.lessons_of(self._record) if self._has_begun else []

    @synchronised
    def history(self, latest: int | None = None) -> list[Change]:
        return self._record.history(latest) if self._has_begun else []

    @synchronised
    def steps(self, most: int) -> tuple[list[Change], list[Change]]:
        return self._record.steps(most) if self._has_begun else ([], [])

    @synchronised
    def past_ids(self) -> tuple[Indices, Indices]:
        return self._record.past_ids() if self._has_begun else super().past_ids()

    def next_steps(self) -> tuple[Change | None, Change | None]:
        done, undone = self.steps(1)
        return next(iter(done), None), next(iter(undone), None)

    @synchronised
    def stored(self, ids: Sequence[int] | None = None) -> tuple[Block, list[Label]]:
        self._check_fitted()
        block = description.stored(self._record, ids)
        return block, self._labels.names(block.targets)

    @synchronised
    def pictures(self, ids: Sequence[int]) -> dict[int, bytes]:
        return description.pictures_of(self._record, ids) if self._has_begun else {}

    @synchronised
    def n_whole_pictures(self) -> int:
        kept = self._record.knowledge.index.all()["kept"] if self._has_begun else np.zeros(0)
        return int((kept == Kept.ALL).sum())

    @synchronised
    def _was_taught(self, block: Block) -> NDArray[np.bool_]:
        return np.asarray(held_records(self._record.knowledge, block)["target"] != NONE)

    def _held_ids(self) -> tuple[Indices, Indices, Indices]:
        knowledge = self._record.knowledge
        shown = description.in_order(knowledge.with_rows())
        return knowledge.index.all()["id"], shown["id"], knowledge.standing[shown["target"]]

    def _suspects(self) -> list[Suspect]:
        return description.suspects_of(self._record)

    def _counts(self) -> Indices:
        return self._record.knowledge.class_counts()

    def _details(self, pictures: int) -> State:
        return super()._details(pictures) | description.details(self._record, pictures)

    def _n_parameters(self) -> int:
        edition = self._file.edition if self._file else self._record.knowledge.edition
        panel = panel_in(self._file.state) if self._file else self._record.knowledge.panel
        own = (sum(edition.units.shape) + 1) * len(self._labels.classes())
        return own + sum(expert.n_parameters for expert in panel.experts)

    # The two files

    @property
    def _has_begun(self) -> bool:
        return bool(self._attached or self._file)

    @property
    def _record(self) -> Record:
        if self._attached is None:
            record = self._attach()
            record.tutor = Tutor(self._file and tokens_path(self._file.path))
            self._attached, self._file = record, None
            self._follow_record()
        return self._attached

    def _attach(self) -> Record:
        if not (file := self._file):
            edition = Edition.new(self._settings, self._front_end)
            knowledge = Knowledge.of(edition, LabelMap(), Index())
            return Record.begin(knowledge, Stream(self._settings, self._front_end), Lessons())
        lessons = file.lessons
        if file.was_locked:
            lessons = saving.own_lessons(file.path, file.state["digest"], _PATIENCE)
        if lessons is None:
            return saving.from_file_alone(file.edition, file.state, file.stream)
        if saving.is_current(lessons, file.state):
            return saving.attached(lessons, file.edition, file.state, file.stream)
        self._answering, self.is_behind = None, True
        return saving.from_lessons(lessons, self._settings.device, file.stream)

    def _open(self, header: State, state: State, path: Path) -> None:
        if not state.get("statistics"):
            return
        settings, units = self._settings, np.array(state["statistics"]["units"])
        front_end = saved_front_end(settings, header, state["front_end"], settings.device)
        front_end = front_end.giving_tokens(settings.sees_detail)
        stream = Stream(settings, front_end)
        stream.restore(state["stream"], header["n_seen"], [*map(event_from_json, header["events"])])
        for block in state.get("unexamined", ()):
            stream.review(front_end.complete(Block.from_state(block)))
        file = _File(
            path.absolute(), Edition(settings, front_end, units), state, stream, None, True
        )
        with suppress(LockedError):
            lessons = saving.own_lessons(path, state["digest"], _PATIENCE_TO_ANSWER)
            file = file._replace(lessons=lessons, was_locked=False)
        self._file, self._front_end, self._has_front_end = file, front_end, True
        self._labels, self._n_seen = LabelMap(state["labels"]), stream.n_seen
        self._events = [*stream.events]
        self._scorecard.restore(state["scorecard"])
        if state["head"]:
            self._answering = Answering.from_state(state, units)
        if not state["digest"] or (file.lessons and not saving.is_current(file.lessons, state)):
            self._follow_record()

    def recover(self, lessons: Lessons) -> None:
        """Become the model that `lessons` lead to."""
        self._attached = saving.from_lessons(lessons, self._settings.device)
        self._follow_record()

    @synchronised
    def _write(self, path: PathLike) -> None:
        record, state = self._record if self._has_begun else None, {}
        header = {**self._header(), "unfinished": self._notes or None}
        if record is None:
            return model_file.write(path, header, {}, self._origin)
        header |= {"image_shape": self.image_shape_, **self._front_end.record()}
        answering = self._current() if self._labels.classes() else None
        state = {
            "labels": self._labels.by_id,
            "scorecard": self._scorecard.state(),
            "front_end": self._front_end.state(),
            **(answering.state() if answering else {"head": None}),
            **saving.file_state(record),
        }
        # The lessons are committed once the model file is on disk, and before it takes its name.
        commit = partial(record.lessons.save, lessons_path(path))
        model_file.write(path, header, state, self._origin, commit)
        record.tutor.cache(record.knowledge.edition).save(tokens_path(path))
        self.is_behind = False
        return None
