"""Messages that wait for delivery, and the keys of those that have gone."""

import sqlite3
from pathlib import Path

from everlearn._core.errors import FileError, reason

MOST_WAITING = 1000
_MOST_KEYS = 100_000
# With a write-ahead log, a commit outlasts the process without waiting for the disk.
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS messages (number INTEGER PRIMARY KEY, key TEXT UNIQUE, body BLOB);
CREATE INDEX IF NOT EXISTS waiting ON messages (number) WHERE body IS NOT NULL;
"""
_WAITING = "FROM messages WHERE body IS NOT NULL"


class Outbox:
    """For one thread at a time. With no path it lives in memory."""

    def __init__(self, path: Path | None) -> None:
        try:
            if path:
                path.touch(0o600)  # SQLite gives its other files the same mode
            self._db = sqlite3.connect(path or ":memory:", timeout=0, check_same_thread=False)
            self._db.executescript(_SCHEMA)
            self.waiting = self._count()
        except (OSError, sqlite3.Error) as error:
            raise FileError(
                f"cannot open {path}: {reason(error)}. Deleting it loses only the messages "
                "that the webhook has yet to be sent"
            ) from None

    def add(self, key: str, body: bytes) -> int:
        """Unless the key is known. Returns how many of the oldest had to make room."""
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO messages VALUES (NULL, ?, ?)", (key, body))
            dropped = self._db.execute(
                "UPDATE messages SET body = NULL WHERE number IN "
                f"(SELECT number {_WAITING} ORDER BY number DESC LIMIT -1 OFFSET {MOST_WAITING})"
            ).rowcount
            self._db.execute(
                "DELETE FROM messages WHERE number <= (SELECT max(number) FROM messages) - ?",
                [_MOST_KEYS],
            )
        self.waiting = self._count()
        return dropped

    def first(self) -> tuple[int, bytes]:
        number, body = self._db.execute(
            f"SELECT number, body {_WAITING} ORDER BY number LIMIT 1"
        ).fetchone()
        return number, body

    def remove(self, number: int) -> None:
        with self._db:
            self._db.execute("UPDATE messages SET body = NULL WHERE number = ?", [number])
        self.waiting = self._count()

    def close(self) -> None:
        self._db.close()

    def _count(self) -> int:
        return int(self._db.execute(f"SELECT count(*) {_WAITING}").fetchone()[0])
