"""The cameras that have sent images."""

from typing import NamedTuple

from everlearn._monitor.cameras import MOST_CAMERAS
from everlearn._server.database import Database
from everlearn._server.responses import ConflictError

UNNAMED = ""


class Camera(NamedTuple):
    name: str
    n_answered: int
    last_time: float
    recent: int
    """Its images among the kept traffic, of which so many were `unknown`, or in doubt."""
    unknown: int
    in_doubt: int


class Cameras:
    def __init__(self, database: Database) -> None:
        self._db, self._names = database, {*database.column("SELECT name FROM cameras")}

    def check(self, name: str) -> None:
        if name not in self._names and len(self._names) >= MOST_CAMERAS:
            raise ConflictError(
                f"a server watches at most {MOST_CAMERAS} cameras, and this would be one more; "
                "use a name that it knows, or start another server"
            )

    def admit(self, name: str) -> None:
        """On the event loop's thread, so that two requests cannot both take the last place."""
        self.check(name)
        self._names.add(name)

    def all(self) -> list[Camera]:
        recent = "SELECT camera, count(*) n, sum(unknown) u, sum(review) r FROM arrivals GROUP BY 1"
        rows = self._db(
            "SELECT name, answered, time, coalesce(n, 0), coalesce(u, 0), coalesce(r, 0) "
            f"FROM cameras LEFT JOIN ({recent}) ON camera = name ORDER BY name"
        )
        return [*map(Camera._make, rows)]
