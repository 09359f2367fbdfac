"""The one writer of a model file: it saves as work goes on, resumes, and undoes."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from everlearn._classifier.classifier import LessonClassifier
from everlearn._classifier.correctable import Correctable
from everlearn._core.block import State
from everlearn._core.errors import FileError, InputError, warn_caller
from everlearn._core.files import leftovers, remove_leftovers, replace
from everlearn._core.lock import exclusive
from everlearn._registry import load_learner
from everlearn._storage.model_file import read_header
from everlearn._storage.stored import learner_of, notes_of, save_locked
from everlearn._store.lessons import Lessons, lessons_path
from everlearn._workspace.copies import Copies

_SECONDS_BETWEEN_SAVES = 5.0
_WORK_PER_SAVE = 20  # a large model is saved less often, so that saving takes 5% at most


class SaveTimer:
    def __init__(self) -> None:
        self._next = time.monotonic() + _SECONDS_BETWEEN_SAVES

    def is_due(self) -> bool:
        """Whether enough work has been done since the last save."""
        return time.monotonic() >= self._next

    @contextmanager
    def saving(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        now = time.monotonic()
        self._next = now + max(_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * (now - started))


class Workspace:
    """Get one from `open_workspace`. One without the lock only keeps step: its saves write nothing.

    Attributes:
        model: None until the file exists or the caller supplies one. `undo`, `redo` and an
            `editing` that fails may put another object here.
    """

    def __init__(self, path: Path, device: str | None = None, *, locked: bool = False) -> None:
        self.path, self._device, self._locked = path, device, locked
        self.copies, self.timer = Copies(path), SaveTimer()
        self._writing = threading.RLock()
        self._change_is_new = True
        self.loaded_stamp = self.stamp()
        self.model: Any = self._saved()
        if self.keeper and self.keeper.is_behind:
            self.save()

    @property
    def keeper(self) -> LessonClassifier | None:
        """The model's learner, if it keeps lessons. Any other is undone from a copy of its file."""
        learner = learner_of(self.model)
        return learner if isinstance(learner, LessonClassifier) else None

    @property
    def notes(self) -> State:
        """What a later command needs to go on. It is part of the model, so the two always agree."""
        return {} if self.model is None else notes_of(self.model)

    def stamp(self) -> list[int] | None:
        """It differs once the file has been written again. None if there is no file."""
        with suppress(OSError):
            facts = self.path.stat()
            return [facts.st_size, facts.st_mtime_ns]
        return None

    def save(self, **notes: object) -> None:
        """A note that is None is dropped."""
        with self._writing, self.timer.saving():
            self.notes.update(notes)
            for name in [name for name, note in notes.items() if note is None]:
                del self.notes[name]
            if self._locked:
                if self._change_is_new and not (self.keeper and self.path.exists()):
                    self.copies.keep()
                self._change_is_new = False
                save_locked(self.model, self.path)

    def resume(self, fingerprint: str) -> int:
        """How far the job had got, if it is the one that was stopped."""
        done = self.notes.get("done")
        if not (isinstance(done, int) and self.notes.get("fingerprint") == fingerprint):
            return 0
        self._change_is_new = False
        return done

    def one_change(self) -> AbstractContextManager[None]:
        """One undo takes back all that is done in here, with the earlier runs of a resumed job."""
        keeper = self.keeper
        return keeper.one_change(resumed=not self._change_is_new) if keeper else nullcontext()

    def one_lesson(
        self, complain: Callable[[str], object] = warn_caller
    ) -> AbstractContextManager[None]:
        """`complain` is told of images that are taught under two labels in here."""
        learner = learner_of(self.model)
        return learner.one_lesson(complain) if isinstance(learner, Correctable) else nullcontext()

    @contextmanager
    def editing(self) -> Iterator[Any]:
        """Lend the model to one thread for one change: wholly on disk at the end, or not made."""
        with self._writing:
            self._change_is_new = True
            try:
                before = self._outline()
                with self.one_change():
                    yield self.model
                if self.keeper or self._outline() != before:  # so an idle edit spends no undo
                    self.save()
            except BaseException:
                self.model = self._saved()
                raise

    def reload(self) -> None:
        """Go on with a new object, so that others may keep using the one there was."""
        self.model = self._saved()

    def next_steps(self) -> tuple[str, str]:
        """What `undo` would take back and `redo` do again, in words; empty if there is nothing."""
        steps = self.keeper.next_steps() if self.keeper else (None, None)
        copies = self.copies.undo, self.copies.redo
        undo, redo = (
            str(step or "The last change." * copy.exists())
            for step, copy in zip(steps, copies, strict=True)
        )
        return undo, redo

    def undo(self) -> None:
        self._step("undo", self.copies.undo, self.copies.redo)

    def redo(self) -> None:
        self._step("redo", self.copies.redo, self.copies.undo)

    def drop_undo(self) -> None:
        """Erase the history, and with it the images that were forgotten or unlearned."""
        with self._writing:
            if self.keeper and self.path.exists():
                with self.editing() as model:
                    model.drop_undo()
            self.copies.drop()

    def _step(self, action: str, source: Path, spare: Path) -> None:
        with self._writing:
            if self.keeper and self.keeper.next_steps()[action == "redo"]:
                with self.editing() as model:
                    getattr(model, action)()
                return
            if not source.exists():
                raise InputError(f"{self.path} has nothing to {action}")
            load_learner(source, device=self._device)  # a damaged copy must not replace the model
            self.copies.swap(source, spare)
            self.model, self._change_is_new = self._saved(), True

    def _outline(self) -> object:
        """It differs after any change to a model without lessons."""
        if self.model is None or self.keeper or not hasattr(self.model, "unlearn"):
            return object()
        return learner_of(self.model).outline()

    def _saved(self) -> Any:
        return load_learner(self.path, device=self._device) if self.path.exists() else None


@contextmanager
def open_workspace(path: Path, device: str | None = None) -> Iterator[Workspace]:
    """Holds the file's lock. Readers need none, since the file is only ever replaced whole."""
    with exclusive(path, tidy=_after_a_kill):
        if not path.exists() and (lessons := lessons_path(path)).exists():
            raise FileError(
                f"{path} is missing, but its lessons are there; `everlearn rebuild {path}` makes "
                f"it again from them. To start a new model, move or delete {lessons}"
            )
        yield Workspace(path, device, locked=True)


def _after_a_kill(path: Path) -> None:
    """A file whose lessons were committed takes its name, since it knows how far its job got."""
    for partial in leftovers(path):
        with suppress(FileError):
            *earlier, last = Lessons.open(lessons_path(path), patience=5).kinds or [""]
            is_behind = not path.exists() or _save_of(path) in {*earlier} - {last}
            if is_behind and _save_of(partial) == last:
                replace(partial, path)
    remove_leftovers(path)
    remove_leftovers(lessons_path(path))


def _save_of(model: Path) -> str:
    return f"save {read_header(model)['state'].get('digest')}"
