"""Tells a webhook of each alarm and each new group, whether or not anyone has the page open."""

import sqlite3
import threading
import time
from typing import TYPE_CHECKING

from everlearn._core.errors import EverlearnError, reason
from everlearn._core.wording import counted, printable
from everlearn._monitor.history import summary_of
from everlearn._notify.messages import alarm_message, group_message
from everlearn._notify.webhook import Webhook
from everlearn._server.database import Database
from everlearn._server.responses import log

if TYPE_CHECKING:
    from everlearn._server.service import Service

_SECONDS_BETWEEN_LOOKS = 0.5
_REST_PER_SEARCH = 30  # so that finding groups takes a thirtieth of a core at most


class Herald:
    """It reads what is on record, so a kill between an alarm and its message loses nothing."""

    def __init__(self, service: "Service", database: Database, webhook: Webhook) -> None:
        self._service, self._db, self._webhook = service, database, webhook
        self._closing, self._searched, self._next_search = threading.Event(), -1, 0.0
        if database.note("announced") is None:  # older alarms are no news
            database.set_note("announced", database.note("examined", 0))
        self._thread = threading.Thread(target=self._follow, name="herald", daemon=True)
        self._thread.start()

    @property
    def trouble(self) -> str | None:
        waiting, failure = (status := self._webhook.status()).waiting, status.failure
        return (
            failure and f"the webhook fails, with {counted(waiting, 'message')} waiting: {failure}"
        )

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._webhook.close()

    def _follow(self) -> None:
        while not self._closing.wait(_SECONDS_BETWEEN_LOOKS):
            try:
                self._announce_alarms()
                self._announce_groups()
            except (EverlearnError, sqlite3.Error) as error:
                log.error("the webhook is held up: %s", printable(reason(error)))
                self._closing.wait(10)

    def _announce_alarms(self) -> None:
        held = self._service.teacher.published.holdings
        for alarm in self._service.alarms.since(self._db.note("announced")):
            event, nearest = alarm.event, held.label_of(alarm.nearest_class)
            message = alarm_message(
                source=self._service.name,
                id=event.sample,
                camera=event.camera,
                time=alarm.time,
                cause=event.causes[0],
                summary=summary_of(event.causes[0], nearest),
                nearest_label=nearest,
            )
            self._webhook.post(f"alarm {event.sample}", message)
            self._db.set_note("announced", event.sample)

    def _announce_groups(self) -> None:
        count, started = self._service.traffic.count, time.monotonic()
        if count == self._searched or started < self._next_search:
            return
        self._service.catch_up()
        spent = time.thread_time()
        for group in self._service.groups():
            message = group_message(
                source=self._service.name,
                id=group.id,
                cameras=[member.camera for member in group.members],
                time=time.time(),
                size=len(group.members),
                nearest_label=group.nearest_label,
            )
            self._webhook.post(f"group {group.id}", message)
        rest = _REST_PER_SEARCH * (time.thread_time() - spent)
        self._searched, self._next_search = count, time.monotonic() + rest
