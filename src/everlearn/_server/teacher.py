"""Every change to the model. Each is on disk before it is acknowledged, or is not made at all."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

from everlearn._classifier.correctable import Correctable, Holdings
from everlearn._core.block import Block, join
from everlearn._core.errors import EverlearnError, ImageFileError, InputError, reason
from everlearn._core.seeds import generator
from everlearn._core.wording import counted, listed
from everlearn._data.decode import ImageSpec
from everlearn._data.images import decode_each
from everlearn._data.labels import Label
from everlearn._data.pictures import InMemory
from everlearn._experts.expert import Career
from everlearn._experts.panel import Panel
from everlearn._experts.rounds import Round
from everlearn._frontend.base import FrontEnd
from everlearn._frontend.names import USUAL_BACKBONE
from everlearn._learner.internals import front_end_of, lesson_reader
from everlearn._server import folder
from everlearn._server.database import AMONG, Database
from everlearn._server.drafts import Part
from everlearn._server.folder import Kind
from everlearn._server.labels import any_label, known_label
from everlearn._server.responses import ConflictError, MissingError, log
from everlearn._server.snapshot import Snapshot, check_servable, reading_of
from everlearn._server.traffic import Traffic
from everlearn._storage.stored import learner_of
from everlearn._store.lessons import lessons_path
from everlearn._varigrow.choice import keeping_lessons
from everlearn._workspace.workspace import Workspace

T = TypeVar("T")

BACKBONES = (USUAL_BACKBONE, "facebook/dinov2-base")
"""Any other name would let whoever has the token read a folder, or fill the disk from the Hub."""
_PART_WHEN_IDLE, _PART_WHEN_BUSY = 16, 2
_REST_PER_WORK = 2  # so that lessons take a third of a busy backbone's time at most


@dataclass(frozen=True)
class Published:
    """The model after its latest change.

    Attributes:
        snapshot: None while it has no class.
        steps: What undo and redo would do, in words; empty if nothing.
        revision: Counts the changes to the model file.
        erasures: Counts those after which the monitor may keep nothing.
        change: The latest, in words.
    """

    snapshot: Snapshot | None
    holdings: Holdings
    settings: dict[str, Any]
    keeps_lessons: bool
    n_seen: int
    experts: list[Career]
    steps: tuple[str, str]
    revision: int
    erasures: int
    change: str
    warning: str = ""

    @property
    def classes(self) -> list[Label]:
        return [*self.holdings.stored]

    @property
    def backbones(self) -> list[str]:
        """Those that it may be rebuilt on."""
        return [*dict.fromkeys([self.settings["backbone"], *BACKBONES])]


class Teacher:
    """One thread at a time may call its methods. Any may use its attributes.

    Attributes:
        learner: For pictures and the like. It stays the old one while a copy is rebuilt.
        progress: The share of a rebuild that is done.
    """

    learner: Correctable
    progress: float | None = None

    def __init__(
        self,
        workspace: Workspace,
        new_model: Callable[[], Any],
        database: Database,
        traffic: Traffic,
        snapshot_of: Callable[[Any], Snapshot | None],
        is_busy: Callable[[], bool],
    ) -> None:
        self._workspace, self._new_model, self._snapshot_of = workspace, new_model, snapshot_of
        self._db, self._traffic, self._is_busy = database, traffic, is_busy
        self._blank: Any = None
        last = {"revision": 0, "erasures": 0, "change": "", **database.note("model", {})}
        self.published = self._standing(last["revision"], last["erasures"], last["change"])
        if last.get("file") != self._workspace.stamp():
            self._publish("Changed outside the server", "outside")

    @property
    def _model(self) -> Any:
        if self._workspace.model is None:
            self._workspace.model = self._new_model()
        return self._workspace.model

    def learn(self, files: list[InMemory], given: Label) -> Published:
        return self.learn_parts([self.read(files, given, is_first=True)])

    def read(self, files: list[InMemory], given: Label, is_first: bool) -> Part:
        """The slow half of a lesson, which teaches nothing."""
        label, model = any_label(given, self.published.classes), self._model
        if not model.n_seen_:  # a first lesson that was given up, or undone, must decide nothing
            if is_first or self._blank is None:
                self._blank = type(model)(**model.settings)
            model = self._blank
        try:
            reader = lesson_reader(model, files)
            return Part(label, join(self._in_parts(reader.read, files)), reading_of(reader))
        except ImageFileError as error:  # name every bad file, each on a line
            outcomes = decode_each([*files], ImageSpec(8, 3))
            faults = "\n".join(str(each) for each in outcomes if isinstance(each, Exception))
            raise ImageFileError(faults or str(error)) from None

    def learn_parts(self, parts: Sequence[Part]) -> Published:
        model = self._model if self._model.n_seen_ else self._blank
        front_end = model and model.image_shape_ and front_end_of(model, parts[0].block.images)
        if not front_end or {part.reading for part in parts} != {reading_of(front_end)}:
            raise ConflictError("a first lesson or a rebuild came in between; teach again")
        if model is not self._model:
            if self._workspace.keeper and self._model.image_shape_:  # its lessons are all undone
                self._workspace.save()  # which sets aside any that are not its own
                lessons_path(self._workspace.path).unlink()
            self._workspace.model, self._blank = model, None
            if not self._workspace.keeper:
                self._workspace.save()  # so that the first lesson too can be undone
        names = [any_label(part.label, self.published.classes) for part in parts]
        labels = [name for name, part in zip(names, parts, strict=True) for _ in part.block.ids]
        return self._teach(join(part.block for part in parts), labels)

    def learn_arrivals(self, ids: Sequence[int], given: Label) -> Published:
        """Those already taught are left out, so that a request may safely be repeated."""
        label, snapshot = any_label(given, self.published.classes), self.published.snapshot
        fresh = [each.id for each in self._traffic.arrivals(ids) if not each.taught]
        if not (snapshot and fresh):
            raise MissingError("these images are no longer in the inbox")
        block = self._traffic.lesson(fresh, snapshot.front_end)
        block = block if snapshot.keeps_originals else replace(block, pictures=None)
        return self._teach(block, [label] * len(block))

    def merge(self, given: Sequence[Label], into: Label) -> Published:
        classes = self.published.classes
        into = any_label(into, classes)
        labels = sorted({known_label(label, classes) for label in given} - {into}, key=str)
        if not labels:
            raise InputError(f"the class is already called {into}; name another")
        names, is_merge = listed([*map(str, labels)]), into in classes or len(labels) > 1
        words = f"Merged {names} into {into}" if is_merge else f"Renamed {names} to {into}"
        return self._change(words, lambda model: model.merge(labels, into=into))

    def forget(self, given: Label) -> Published:
        label = known_label(given, self.published.classes)
        return self._change(f"Forgot {label}", lambda model: model.forget(label), "removal")

    def relabel(self, ids: Sequence[int], given: Label) -> Published:
        label, block = any_label(given, self.published.classes), self._stored(ids)[0].distinct()
        words, labels = f"Moved {counted(len(block), 'image')} to {label}", [label] * len(block)
        return self._change(words, lambda model: model.partial_fit(block, labels).flush())

    def unlearn(self, ids: Sequence[int]) -> Published:
        block, labels = self._stored(ids)
        words = f"Removed {counted(len({*block.ids}), 'image')}"
        return self._change(words, lambda model: model.unlearn(block, labels), "removal")

    def step(self, action: Literal["undo", "redo"], revision: int | None, count: int) -> Published:
        last, side = self.published, action == "redo"
        if revision not in (None, last.revision):
            raise ConflictError(f"the model has changed again since ({last.change})")
        steps = (
            keeping_lessons(self.learner).steps(count)[side] if count > 1 else [last.steps[side]]
        )
        if not steps or not steps[0] or len(steps) < count:
            raise ConflictError(f"there is {'not so much' if count > 1 else 'nothing'} to {action}")
        what = steps[0] if count == 1 else counted(count, "change")
        words = f"{'Done again' if side else 'Undone'}: {what}"
        if count > 1:
            return self._change(words, lambda m: [getattr(m, action)() for _ in steps], action)
        with self._following():
            getattr(self._workspace, action)()
        return self._publish(words, action)

    def rebuild(self, changes: dict[str, str]) -> Published:
        keeping_lessons(self.learner)
        if not changes:
            raise InputError("give a backbone or a speed")
        last, done = self.published, 0
        if changes.get("backbone", last.settings["backbone"]) not in last.backbones:
            advice = "for another, stop the server and use everlearn rebuild"
            raise InputError(f"the server loads only {listed(last.backbones)}; {advice}")
        total, started = len(last.holdings.known) + 1, time.monotonic()

        def advance(count: int) -> None:
            nonlocal done, started
            self.progress = (done := done + count) / total
            started = self._rest(started)

        try:
            self.progress = 0
            self._workspace.reload()  # a rebuild locks its learner, which readers go on using
            words = f"Rebuilt with {', '.join(map(' '.join, changes.items()))}"
            return self._change(words, lambda model: learner_of(model).rebuild(changes, advance))
        finally:
            self.progress = None

    def take_up(self) -> None:
        """Go on with the file that another program has put in the model's place."""
        earlier = self._workspace.model
        try:
            self._workspace.reload()
            check_servable(self._workspace.model)
        except EverlearnError:
            self._workspace.model = earlier
            raise
        self._publish("Changed outside the server", "outside")

    def due_round(self) -> Round | None:
        keeper = self._workspace.keeper
        return keeper.due_round() if keeper else None

    def adopt(self, due: Round, panel: Panel) -> None:
        """It is no step of the history, so the revision stays, and an undo on a page still fits."""
        keeper, last = self._workspace.keeper, self.published
        if keeper and keeper.adopt(due, panel):
            with self._following(), self._workspace.editing():
                pass  # which saves, or else goes back to the file
            self.published = self._standing(last.revision, last.erasures, last.change)
            self._note_file(self.published)

    def drop_undo(self, has_folder: bool) -> None:
        folder.erase(self._db, self.learner)
        if not has_folder:  # an earlier run may have left one
            folder.erase_beside(self._workspace)
        with self._following():
            self._workspace.drop_undo()
        self._publish("Erased the history", "outside")

    def _in_parts(self, work: Callable[[list[T]], Block], items: list[T]) -> Iterator[Block]:
        while items:
            size = _PART_WHEN_BUSY if self._is_busy() else _PART_WHEN_IDLE
            started = time.monotonic()
            yield work(items[:size])
            if items := items[size:]:
                self._rest(started)

    def _rest(self, started: float) -> float:
        time.sleep(self._is_busy() * _REST_PER_WORK * (time.monotonic() - started))
        return time.monotonic()

    def _teach(self, block: Block, labels: list[Label]) -> Published:
        names, complaints = [*map(str, dict.fromkeys(labels))], list[str]()
        if len(names) > 1:  # as `learn` does, since class after class would look like changes
            order = generator(self._model.settings["seed"], "lesson").permutation(len(block))
            block, labels = block[order], [labels[row] for row in order]

        def teach(model: Any) -> None:
            with self._workspace.one_lesson(complaints.append):
                model.partial_fit(block, labels).flush()

        count = len({*block.ids})
        now = self._change(f"Taught {counted(count, 'image')} as {listed(names)}", teach)
        if complaints:
            self._db(f"DELETE FROM confirmed WHERE id {AMONG}", block.ids.tolist())
        return replace(now, warning="".join(complaints))

    def _stored(self, ids: Sequence[int]) -> tuple[Block, list[Label]]:
        if self.published.snapshot and (found := self.learner.stored(sorted({*ids})))[1]:
            return found
        raise MissingError("the model does not store these images")

    def _change(self, words: str, act: Callable[[Any], object], kind: Kind = "change") -> Published:
        workspace = self._workspace
        before = workspace.keeper and workspace.keeper.next_steps()
        if workspace.keeper:
            workspace.keeper.defers_rounds = True
        with self._following(), workspace.editing() as model:
            act(model)
        if workspace.keeper and workspace.keeper.next_steps() == before:
            # No step is in the history, so the answer must offer no undo.
            now = self._publish("Nothing changed, since the model was like that already", kind)
            return replace(now, steps=("", ""))
        return self._publish(words, kind)

    @contextmanager
    def _following(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.learner = learner_of(self._model)  # the workspace has gone back to its file
            raise

    def _publish(self, words: str, kind: Kind) -> Published:
        last, db = self.published, self._db
        erases = kind == "outside" or (kind == "removal" and not last.keeps_lessons)
        try:
            if kind != "outside" and len(self._model.classes_):
                self._read_traffic(front_end_of(self._model))
        finally:
            now = self._standing(last.revision + 1, last.erasures + erases, words)
        try:
            with db.transaction():
                self.published = now  # within the lock, under which arrivals are marked too
                folder.follow(db, self.learner, now.holdings, is_undo=kind == "undo")
                folder.follow_classes(db, now.holdings.labels, kind)
                self._note_file(now)
        except sqlite3.Error as error:
            if erases:
                raise
            log.error("a change is saved, but the inbox has not followed it: %s", reason(error))
        return now

    def _read_traffic(self, front_end: FrontEnd) -> None:
        """With new features, before the monitor and the inbox have to wait for them."""
        with suppress(sqlite3.Error):
            unread = self._traffic.unread(front_end)
            for _ in self._in_parts(partial(self._traffic.block, front_end=front_end), unread):
                pass

    def _standing(self, revision: int, erasures: int, words: str) -> Published:
        model, workspace = self._model, self._workspace
        snapshot, self.learner = self._snapshot_of(model), learner_of(model)
        undo, redo = workspace.next_steps()
        if undo and not workspace.keeper and words:
            undo = words.removeprefix("Done again: ")
        facts = self.learner.holdings(), model.settings, bool(workspace.keeper), model.n_seen_
        careers = workspace.keeper.careers() if workspace.keeper else []
        return Published(snapshot, *facts, careers, (undo, redo), revision, erasures, words)

    def _note_file(self, now: Published) -> None:
        record = {"revision": now.revision, "erasures": now.erasures, "change": now.change}
        self._db.set_note("model", {**record, "file": self._workspace.stamp()})
