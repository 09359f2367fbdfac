"""The monitor, which follows the recorded traffic on a thread of its own.

It is saved now and then. The traffic since is still on record, so after a kill it takes that in
again and comes to the same state.
"""

import sqlite3
import threading
import time
from dataclasses import replace
from pathlib import Path

from everlearn._core.errors import EverlearnError, InputError, reason
from everlearn._core.wording import counted, printable
from everlearn._monitor.groups import Group
from everlearn._monitor.internals import (
    alarms_of,
    front_end_of,
    held_by,
    renew,
    reopened_monitor,
    statuses_of,
    warming_up,
)
from everlearn._monitor.monitor import Monitor
from everlearn._server.alarms import AlarmLog, Status
from everlearn._server.database import Database
from everlearn._server.privacy import keep_private
from everlearn._server.responses import ConflictError, log
from everlearn._server.snapshot import reading_of
from everlearn._server.teacher import Published, Teacher
from everlearn._server.traffic import Stretch, Traffic
from everlearn._storage import model_file
from everlearn._storage.stored import notes_of

_AT_ONCE = 256
_SECONDS_BETWEEN_LOOKS = 0.25
_REST_PER_RENEWAL = 10  # so that a run of lessons does not make it renew after each
_OUTCOMES: dict[str, Status] = {"accept": "accepted", "close": "closed", "reopen": "open"}


class Watcher:
    """Any thread may call its methods.

    Attributes:
        examined: The position of the next image to examine.
    """

    def __init__(
        self,
        teacher: Teacher,
        database: Database,
        traffic: Traffic,
        file: Path | None,
        false_alarm_every: int,
    ) -> None:
        self._teacher, self._db, self._traffic, self._file = teacher, database, traffic, file
        self._alarms, self._false_alarm_every = AlarmLog(database), false_alarm_every
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._monitor: Monitor | None = None
        self._version: tuple[int, int] | None = None
        """The revision and the erasures of the model that gave the reference."""
        self._settings, self._next_renewal = teacher.published.settings, 0.0
        self.examined = self._saved_at = 0
        self._began_at = traffic.count  # answers do not wait while it goes over old ground
        self._obstacle = "the monitor is starting"
        self._held_up: str | None = None
        self._resume()
        if self._monitor is None:
            self._discard()
        self._thread = threading.Thread(target=self._follow, name="watch", daemon=True)
        self._thread.start()

    @property
    def is_far_behind(self) -> bool:
        return self._traffic.count - max(self.examined, self._began_at) > self._traffic.keep // 2

    @property
    def obstacle(self) -> str | None:
        """Why no alarm could be raised now, if none could."""
        if (monitor := self._monitor) is None:
            return self._obstacle
        if wanted := warming_up(monitor):
            return (
                "this model stores no images, so it learns what is normal from the traffic, "
                f"and needs {counted(wanted, 'more image')}"
            )
        return self._held_up

    def catch_up(self) -> None:
        """With the model and the traffic as they are now."""
        with self._lock:
            end = self._traffic.count
            if self._is_stale():
                self._renew(self._teacher.published)
            while self._monitor and self.examined < end:
                front_end = front_end_of(self._monitor)
                if not (found := self._traffic.next_after(self.examined, _AT_ONCE, front_end)):
                    break
                self._examine(self._monitor, found)
            self.examined = max(self.examined, end)
            if self.examined - self._saved_at >= self._traffic.keep // 2:
                self._save()
            self._traffic.trim(self._saved_at)
            self._held_up = None

    def groups(self) -> list[Group]:
        self.catch_up()
        with self._lock:
            return self._monitor.groups() if self._monitor else []

    def decide(self, id_: int, action: str) -> None:
        """Accept, close or reopen an alarm. Doing so twice is harmless."""
        self.catch_up()
        with self._lock:
            alarm, status = self._alarms.get(id_), _OUTCOMES[action]
            if "open" not in (alarm.status, status) and alarm.status != status:
                raise ConflictError(f"alarm {id_} is {alarm.status} already; reopen it first")
            self._tell_monitor(alarm.twin, status)
            self._save()
            self._alarms.decide(id_, status, self.examined)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self.catch_up()
        self._save()

    def _follow(self) -> None:
        while not self._closing.wait(_SECONDS_BETWEEN_LOOKS):
            if self._is_stale():
                is_due = time.monotonic() >= self._next_renewal
            else:
                is_due = self.examined < self._traffic.count
            try:
                if is_due:
                    self.catch_up()
            except (EverlearnError, sqlite3.Error) as error:
                self._held_up = f"the monitor is held up: {printable(reason(error))}"
                log.error("%s", self._held_up)
                self._closing.wait(10)

    def _is_stale(self) -> bool:
        return self._version is None or self._version[0] != self._teacher.published.revision

    def _renew(self, model: Published) -> None:
        """Normal is what the model has learned, so it changes with each lesson."""
        started = time.monotonic()
        has_erased = bool(self._version and self._version[1] != model.erasures)
        try:
            if model.snapshot is None:
                raise InputError("the model has no class yet")
            fresh = self._teacher.learner.monitor(self._false_alarm_every)
        except InputError as error:
            self._obstacle = str(error).partition(", or fit a Monitor")[0]  # advice for Python
            self._discard()
        else:
            if self._monitor and _features_of(self._monitor) == _features_of(fresh):
                gone = (
                    self._traffic.not_kept(held_by(self._monitor).ids.tolist())
                    if has_erased
                    else []
                )
                renew(self._monitor, fresh, erased=has_erased, image_ids=gone)
            else:
                self._discard()
                self._monitor, self.examined, self._saved_at = fresh, 0, 0
                self._began_at = self._traffic.count
            self._obstacle = "the monitor is starting"
        self._version, now = (model.revision, model.erasures), time.monotonic()
        self._settings = model.settings
        self._next_renewal = now + _REST_PER_RENEWAL * (now - started)
        if has_erased:
            self._save()

    def _examine(self, monitor: Monitor, stretch: Stretch) -> None:
        events = monitor.update(stretch.block, camera=stretch.cameras, time=stretch.times)
        start, end, reported = self.examined, stretch.end, self._db.note("examined", 0)
        shift, self.examined = end - monitor.n_seen_, end
        details = {each["sample"]: each for each in alarms_of(monitor)}
        with self._db.transaction():
            for event in events:
                moved = replace(event, sample=event.sample + shift, start=event.start + shift)
                if moved.sample <= reported:
                    self._alarms.pair(moved, event.sample)
                    continue
                shown = details[event.sample]
                pictures = shown["before_ids"], shown["after_ids"]
                nearest = self._teacher.published.holdings.class_id(shown["nearest_label"])
                self._traffic.release(self._alarms.add(moved, event.sample, nearest, *pictures))
            self._db.set_note("examined", max(end, reported))
        if start < reported:  # it is going over old ground
            for alarm in self._alarms.decided_between(start, end):
                self._tell_monitor(alarm.twin, alarm.status)

    def _tell_monitor(self, sample: int | None, status: Status) -> None:
        if not (monitor := self._monitor):
            return
        acts = {"accepted": monitor.accept, "closed": monitor.close, "open": monitor.reopen}
        now = statuses_of(monitor).get(sample or 0)
        if sample and now and (now == "open") != (status == "open"):
            acts[status](sample)

    def _save(self) -> None:
        if self._monitor and self._file:
            notes = {"model": self._version, "examined": self.examined, "settings": self._settings}
            notes_of(self._monitor).update(notes)
            self._monitor.save(self._file)
            keep_private(self._file)
        self._saved_at = self.examined

    def _resume(self) -> None:
        model = self._teacher.published
        if not (self._file and self._file.exists() and model.snapshot):
            return
        device = model.settings["device"]
        try:
            saved = model_file.read(self._file)
            if saved[0]["unfinished"].get("settings", model.settings) != model.settings:
                return  # it was saved before a rebuild
            monitor = reopened_monitor(*saved, device, model.snapshot.front_end)
        except EverlearnError as error:
            log.warning("the monitor starts again from the kept traffic: %s", printable(str(error)))
            return
        notes, rate = notes_of(monitor), monitor.settings["false_alarm_every"]
        if rate == self._false_alarm_every and notes["examined"] <= self._traffic.count:
            self._monitor, self._version = monitor, tuple(notes["model"])
            self.examined = self._saved_at = notes["examined"]

    def _discard(self) -> None:
        """The next monitor starts from the oldest image that is kept."""
        self._monitor = None
        self._alarms.unpair()
        if self._file:
            self._file.unlink(missing_ok=True)


def _features_of(monitor: Monitor) -> object:
    """They differ after a rebuild, and after its undo."""
    front_end = front_end_of(monitor)
    return reading_of(front_end), model_file.pack(front_end.state())
