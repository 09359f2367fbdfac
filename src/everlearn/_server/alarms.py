"""The monitor's latest alarms, with the images that show them and what a person made of them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from everlearn._core.events import Event, event_from_json
from everlearn._server.database import Database
from everlearn._server.responses import MissingError

Status = Literal["open", "accepted", "closed"]
_MOST_ALARMS = 1000
_MOST_WITH_PICTURES = 20
_CAMERA = "coalesce(json_extract(event, '$.camera'), '')"


@dataclass(frozen=True)
class Alarm:
    """Its event counts answered images, and that `sample` is its id.

    Attributes:
        began: The time of the image at which the change began, if that was still kept.
        twin: Its `sample` in the present monitor, if that has raised it.
    """

    event: Event
    time: float
    began: float | None
    nearest_class: int | None
    status: Status
    twin: int | None


class AlarmLog:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(
        self,
        event: Event,
        twin: int,
        nearest_class: int | None,
        before: Sequence[int],
        after: Sequence[int],
    ) -> list[int]:
        """Returns the ids of the pictures that older alarms give up."""
        older = "sample NOT IN (SELECT sample FROM alarms ORDER BY sample DESC LIMIT ?)"
        with self._db.transaction():
            began = self._db.value("SELECT time FROM arrivals WHERE position = ?", event.start)
            row = event.sample, event.time, json.dumps(asdict(event)), nearest_class, began, twin
            fields = "sample, time, event, target, began, twin"
            self._db(f"INSERT OR REPLACE INTO alarms ({fields}) VALUES (?, ?, ?, ?, ?, ?)", *row)
            for is_after, ids in enumerate((before, after)):
                for id_ in ids:
                    self._db("INSERT INTO alarm_pictures VALUES (?, ?, ?)", row[0], is_after, id_)
            self._db.set_note("dropped_alarms", max(0, self.count() - _MOST_ALARMS))
            self._db(f"DELETE FROM alarms WHERE {older}", _MOST_ALARMS)
            return self._db.delete(f"alarm_pictures WHERE {older}", _MOST_WITH_PICTURES)

    def pair(self, event: Event, twin: int) -> None:
        """A monitor that goes over old ground has raised an alarm again, or one near it."""
        nearest = f"SELECT sample FROM alarms WHERE {_CAMERA} = ? ORDER BY abs(sample - ?) LIMIT 1"
        values = twin, event.camera or "", event.sample
        self._db(f"UPDATE alarms SET twin = ? WHERE sample = ({nearest})", *values)

    def unpair(self) -> None:
        self._db("UPDATE alarms SET twin = NULL")

    def decide(self, id_: int, status: Status, position: int) -> None:
        self._db(
            "UPDATE alarms SET status = ?, decided = ? WHERE sample = ?", status, position, id_
        )

    def decided_between(self, start: int, end: int) -> list[Alarm]:
        """Those with a twin that were settled after position `start`, and by `end`."""
        settled = "twin NOT NULL AND status != 'open' AND decided > ? AND decided <= ?"
        return self._select(f"WHERE {settled} ORDER BY decided", start, end)

    def count(self) -> int:
        """With those that are no longer kept."""
        with self._db.transaction():
            kept = self._db.value("SELECT count(*) FROM alarms")
            return int(kept + self._db.note("dropped_alarms", 0))

    def open_by_camera(self) -> dict[str, int]:
        statement = f"SELECT {_CAMERA}, count(*) FROM alarms WHERE status = 'open' GROUP BY 1"
        return dict(self._db(statement))

    def get(self, id_: int) -> Alarm:
        for alarm in self._select("WHERE sample = ?", id_):
            return alarm
        raise MissingError(f"there is no alarm {id_}; GET /alarms lists them")

    def since(self, position: int) -> list[Alarm]:
        """Oldest first."""
        return self._select("WHERE sample > ? ORDER BY sample", position)

    def latest(self, camera: str | None = None) -> list[Alarm]:
        """The open ones and then the others, the latest first."""
        own, order = f"{_CAMERA} = coalesce(?, {_CAMERA})", "status != 'open', sample DESC"
        return self._select(f"WHERE {own} ORDER BY {order} LIMIT ?", camera, _MOST_WITH_PICTURES)

    def pictures(self, alarm: Alarm, *, after: bool) -> list[int]:
        statement = "SELECT id FROM alarm_pictures WHERE sample = ? AND after = ? ORDER BY rowid"
        return self._db.column(statement, alarm.event.sample, after)

    def _select(self, which: str, *values: object) -> list[Alarm]:
        fields = "event, time, began, CAST(target AS INTEGER), status, twin"
        rows = self._db(f"SELECT {fields} FROM alarms {which}", *values)
        return [Alarm(event_from_json(json.loads(event)), *rest) for event, *rest in rows]
