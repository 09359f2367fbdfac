"""A person's check of answers that were drawn by lot. It alone shows the accuracy on traffic."""

from typing import NamedTuple

from everlearn._server.database import AMONG, Database
from everlearn._server.responses import MissingError

_OFFERED, _COUNTED = 20, 200


class Drawn(NamedTuple):
    position: int
    id: int
    name: str
    camera: str
    time: float
    target: int


class Audit:
    def __init__(self, database: Database) -> None:
        self._db = database

    def offered(self, class_ids: list[int]) -> list[Drawn]:
        """Taught and dismissed images are drawn too, or the hard ones would be missing."""
        unchecked = f"target {AMONG} AND position NOT IN (SELECT position FROM verdicts)"
        fields = ", ".join(Drawn._fields)
        statement = f"SELECT {fields} FROM arrivals WHERE {unchecked} ORDER BY lot LIMIT ?"
        return [*map(Drawn._make, self._db(statement, class_ids, _OFFERED))]

    def note(self, position: int, is_right: bool | None) -> None:
        """None takes a verdict back."""
        db = self._db
        with db.transaction():
            if not db("SELECT 1 FROM arrivals WHERE position = ?", position):
                raise MissingError("this answer is no longer kept")
            db("DELETE FROM verdicts WHERE position = ?", position)
            if is_right is not None:
                answer = "SELECT position, time, review, ? FROM arrivals WHERE position = ?"
                db(f"INSERT INTO verdicts {answer}", is_right, position)

    def verdicts(self) -> list[tuple[float, bool, bool]]:
        """Of the latest answers that were checked: time, whether in doubt, and whether right."""
        latest = "ORDER BY position DESC LIMIT ?"
        return self._db(f"SELECT time, review, is_right FROM verdicts {latest}", _COUNTED)
