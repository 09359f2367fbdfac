"""The server's parts and threads, wired together. It knows nothing of HTTP but its limits."""

import asyncio
import os
import sqlite3
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from everlearn._core.arrays import Floats
from everlearn._core.errors import InputError, reason
from everlearn._core.threads import cores
from everlearn._core.wording import printable
from everlearn._data.originals import with_originals, with_steady_ids
from everlearn._data.pictures import InMemory
from everlearn._learner.predictor import findings_of
from everlearn._local.gauge import NO_MAPS
from everlearn._notify.webhook import Webhook
from everlearn._server.alarms import AlarmLog
from everlearn._server.answering import Answerer
from everlearn._server.audit import Audit
from everlearn._server.cameras import UNNAMED, Cameras
from everlearn._server.coach import Coach
from everlearn._server.database import Database
from everlearn._server.folder import MONITOR, OUTBOX, open_folder, state_folder
from everlearn._server.herald import Herald
from everlearn._server.inbox import Inbox, OpenGroup
from everlearn._server.limits import MAX_WAITING_CHANGES, MAX_WAITING_IMAGES, Allowance
from everlearn._server.replica import Replica
from everlearn._server.responses import ConflictError, MissingError, log
from everlearn._server.snapshot import Snapshot
from everlearn._server.teacher import Teacher
from everlearn._server.traffic import Answered, Traffic
from everlearn._server.watcher import Watcher
from everlearn._workspace.workspace import Workspace

T = TypeVar("T")
_UNRECORDED_BYTES, _LEAST_BYTES = 64 * 2**20, 2**16  # of files that wait; what one counts for
_MOST_READERS = 4
_MOST_SUSPECTS = 100
_LEARNING_NICENESS = 5


@dataclass(frozen=True)
class Options:
    """What the operator chooses.

    Attributes:
        keep: How many of the latest images stay up for review.
        on_disk: Whether they, and the monitor, outlast the process.
        read_only: Whether every change is refused.
        precision: If given, each answer says whether it needs review.
    """

    keep: int = 5000
    on_disk: bool = True
    unknown_rate: float = 0.05
    false_alarm_every: int = 10_000
    read_only: bool = False
    precision: float | None = None
    webhook: str | None = field(default=None, repr=False)


class Service:
    def __init__(
        self, workspace: Workspace, new_model: Callable[[], Any], options: Options
    ) -> None:
        self.name, self.options = workspace.path.name, options
        folder = state_folder(workspace.path)
        monitor_file, outbox = (
            (folder / MONITOR, folder / OUTBOX) if options.on_disk else (None, None)
        )
        self._db = database = open_folder(workspace) if options.on_disk else Database(None)
        self.traffic, self.alarms = Traffic(database, options.keep), AlarmLog(database)
        self.inbox, self.answerer = Inbox(database, self.traffic), Answerer()
        self.cameras, self.audit = Cameras(database), Audit(database)
        self.teacher = Teacher(
            workspace,
            new_model,
            database,
            self.traffic,
            partial(Snapshot.of, unknown_rate=options.unknown_rate, precision=options.precision),
            lambda: self.answerer.is_busy,
        )
        self.watcher = Watcher(
            self.teacher, database, self.traffic, monitor_file, options.false_alarm_every
        )
        database.scrub()
        self.waiting_images = Allowance(MAX_WAITING_IMAGES, "images")
        self.waiting_changes = Allowance(MAX_WAITING_CHANGES, "lessons")
        self._writer = ThreadPoolExecutor(1, "learn", _yield_to_answers)
        self._readers = ThreadPoolExecutor(min(cores(), _MOST_READERS), "read", _yield_to_answers)
        self._recorder, self._unrecorded = ThreadPoolExecutor(1, "record"), 0
        trainer = ThreadPoolExecutor(1, "train", _yield_to_answers)
        self.coach = Coach(self.teacher, self._writer, trainer, lambda: self.answerer.is_busy)
        self.replica = self.herald = None
        if options.read_only:
            self.replica = Replica(workspace, self.teacher.take_up)
        else:
            self.coach.look()
        if options.webhook:
            self.herald = Herald(self, database, Webhook(options.webhook, outbox))
        else:
            database.set_note("announced", None)

    def snapshot(self, *, with_maps: bool = False) -> Snapshot:
        if (snapshot := self.teacher.published.snapshot) is None:
            raise ConflictError("the model has no class yet; teach it some labelled images first")
        if with_maps and not snapshot.has_maps:
            raise ConflictError(NO_MAPS)
        return snapshot

    async def predict(
        self,
        files: list[InMemory],
        camera: str = UNNAMED,
        *,
        watched: bool,
        with_maps: bool = False,
    ) -> list[Answered]:
        with self.waiting_images.taken(len(files)):
            snapshot = self.snapshot(with_maps=with_maps)
            parts = await self.answerer.answer(files, snapshot)
            if watched:
                self.cameras.admit(camera)
                recorded = self._record_later(parts, files, camera, snapshot)
                # Answers may run ahead of the record and the monitor, but not without bound.
                if self._unrecorded > _UNRECORDED_BYTES:
                    await asyncio.shield(recorded)
                if self.watcher.is_far_behind:
                    await asyncio.to_thread(self.watcher.catch_up)
        return parts

    async def change(self, action: Callable[..., T], *arguments: Any) -> T:
        """Run one of the teacher's methods, in its turn."""
        with self.waiting_changes.taken():
            return await asyncio.wrap_future(self._writer.submit(self._change, action, *arguments))

    def catch_up(self) -> None:
        """Wait until the monitor has seen every image that has been answered."""
        self.drain()
        self.watcher.catch_up()

    def groups(self) -> list[OpenGroup]:
        self.drain()
        found, snapshot = self.watcher.groups(), self.teacher.published.snapshot
        return self.inbox.groups(found, snapshot) if snapshot else []

    def map_of(self, id_: int) -> Floats:
        """Of a recent image, by the model as it is now."""
        snapshot = self.snapshot(with_maps=True)
        if not (block := self.traffic.answerable([id_], snapshot.front_end)):
            raise MissingError("this image is no longer kept")
        return snapshot.predictor.novelty_map(block).squeeze(0)

    def suspects(self) -> list[Any]:
        found = self.teacher.learner.suspects() if self.teacher.published.snapshot else []
        confirmed = {*self._db.column("SELECT id FROM confirmed")}
        return [each for each in found if each.id not in confirmed][:_MOST_SUSPECTS]

    def confirm(self, ids: list[int]) -> None:
        self._db("INSERT OR IGNORE INTO confirmed SELECT value FROM json_each(?)", ids)

    def close(self) -> None:
        for part in (self.herald, self.replica, self.coach):
            if part:
                part.close()
        self.answerer.close()
        for pool in (self._writer, self._recorder, self._readers):
            pool.shutdown()
        self.watcher.close()
        self._db.close()

    def drain(self) -> None:
        """Wait until every answer so far is on record."""
        self._recorder.submit(int).result()

    def _change(self, action: Callable[..., T], *arguments: Any) -> T:
        self.drain()
        before = self.teacher.published
        outcome = action(*arguments)
        self.coach.look()
        if self.teacher.published.erasures != before.erasures:
            self.watcher.catch_up()
            self._db.scrub()
        return outcome

    def _record_later(
        self, parts: list[Answered], files: list[InMemory], camera: str, snapshot: Snapshot
    ) -> asyncio.Future[None]:
        """An id takes every pixel of the file, and an answer need not wait for that."""
        size, rest = sum(max(len(file.content), _LEAST_BYTES) for file in files), iter(files)
        reads = [
            self._readers.submit(_as_lesson, part, [*islice(rest, len(part.block))], snapshot)
            for part in parts
        ]

        def release(_: object) -> None:
            self._unrecorded -= size

        self._unrecorded += size
        record = partial(self._record, reads, camera, time.time(), snapshot)
        recorded = asyncio.wrap_future(self._recorder.submit(record))
        recorded.add_done_callback(release)
        return recorded

    def _record(
        self, reads: list[Future[Answered]], camera: str, when: float, snapshot: Snapshot
    ) -> None:
        try:
            parts = [read.result() for read in reads]
            self.traffic.add(
                parts, camera, when, snapshot.front_end, lambda: self.teacher.published.holdings
            )
        except (sqlite3.Error, InputError) as error:  # a full disk must not stop the answers
            log.error("some answered images go unwatched: %s", printable(reason(error)))


def _as_lesson(part: Answered, files: list[Any], snapshot: Snapshot) -> Answered:
    spec = snapshot.front_end.spec
    assert spec
    block = with_originals(part.block, files, spec)
    if not snapshot.keeps_originals:
        block = replace(block, ids=with_steady_ids(part.block, files, spec).ids)
    return part._replace(block=replace(block, findings=findings_of(snapshot.predictor, block)))


def _yield_to_answers() -> None:
    if sys.platform == "linux":  # elsewhere it would slow the whole process, not this thread
        os.nice(_LEARNING_NICENESS)
