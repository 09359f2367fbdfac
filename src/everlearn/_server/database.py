"""The SQLite database behind the review page."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from everlearn._core.errors import FileError, reason

AMONG = "IN (SELECT value FROM json_each(?))"
"""For a statement that is given a list."""

_VERSION = 2
_OF_AN_IMAGE = "REFERENCES images ON DELETE CASCADE"
_SCHEMA = f"""
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = {8 * 2**20};
PRAGMA synchronous = NORMAL;
PRAGMA foreign_keys = ON;
PRAGMA user_version = {_VERSION};
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS images (
    id INTEGER PRIMARY KEY, alias INTEGER, taught INTEGER DEFAULT 0, dismissed INTEGER DEFAULT 0,
    group_id INTEGER
);
CREATE TABLE IF NOT EXISTS pictures (id INTEGER PRIMARY KEY {_OF_AN_IMAGE}, content BLOB);
CREATE TABLE IF NOT EXISTS readings (
    id INTEGER {_OF_AN_IMAGE}, reading TEXT, content BLOB, UNIQUE (id, reading)
);
CREATE TABLE IF NOT EXISTS tokens (id INTEGER UNIQUE {_OF_AN_IMAGE}, reading TEXT, content BLOB);
CREATE TABLE IF NOT EXISTS arrivals (
    position INTEGER PRIMARY KEY, id INTEGER {_OF_AN_IMAGE}, name TEXT, time REAL, target INTEGER,
    confidence REAL, unknown INTEGER, review INTEGER, camera TEXT DEFAULT '',
    lot INTEGER DEFAULT (random())
);
CREATE TABLE IF NOT EXISTS cameras (name TEXT PRIMARY KEY, answered INTEGER, time REAL);
CREATE TABLE IF NOT EXISTS verdicts (
    position INTEGER PRIMARY KEY, time REAL, review INTEGER, is_right INTEGER
);
CREATE INDEX IF NOT EXISTS arrivals_by_id ON arrivals (id);
CREATE TABLE IF NOT EXISTS confirmed (id INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS alarms (
    sample INTEGER PRIMARY KEY, time REAL, event TEXT, target, began REAL,
    status TEXT DEFAULT 'open', decided INTEGER, twin INTEGER
);
CREATE TABLE IF NOT EXISTS alarm_pictures (
    sample INTEGER REFERENCES alarms ON DELETE CASCADE, after INTEGER, id INTEGER
);
CREATE INDEX IF NOT EXISTS alarm_pictures_by_id ON alarm_pictures (id);
"""


class Database:
    """Any thread may use it. What is deleted is overwritten."""

    def __init__(self, path: Path | None) -> None:
        """With no path it lives in memory."""
        self._lock = threading.RLock()
        self._depth = 0
        try:
            self._connection = sqlite3.connect(path or ":memory:", check_same_thread=False)
            if self.value("PRAGMA user_version") > _VERSION:
                raise FileError(f"a later Everlearn wrote {path}; upgrade, or delete its folder")
            self._connection.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise FileError(
                f"cannot open {path}: {reason(error)}. Deleting its folder loses the review "
                "queue and the alarms, but nothing that the model has learned"
            ) from None

    def __call__(self, statement: str, *values: Any) -> list[Any]:
        """Run one statement, and return its rows."""
        bound = [json.dumps(value) if isinstance(value, list) else value for value in values]
        with self.transaction():
            return self._connection.execute(statement, bound).fetchall()

    def value(self, statement: str, *values: Any) -> Any:
        return next(iter(self.column(statement, *values)), None)

    def column(self, statement: str, *values: Any) -> list[Any]:
        return [row[0] for row in self(statement, *values)]

    def delete(self, rows: str, *values: Any) -> list[int]:
        """Delete `TABLE WHERE ...`, and return the ids. SQLite cannot do both before 3.35."""
        with self.transaction():
            ids = self.column(f"SELECT id FROM {rows}", *values)
            self(f"DELETE FROM {rows}", *values)
        return ids

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """An inner one is part of the outer."""
        with self._lock:
            self._depth += 1
            try:
                if self._depth > 1:
                    yield
                else:
                    with self._connection:
                        yield
            finally:
                self._depth -= 1

    def note(self, name: str, default: Any = None) -> Any:
        text = self.value("SELECT value FROM notes WHERE name = ?", name)
        return default if text is None else json.loads(text)

    def set_note(self, name: str, value: Any) -> None:
        self("INSERT OR REPLACE INTO notes VALUES (?, ?)", name, json.dumps(value))

    def scrub(self) -> None:
        """Give back free pages, and empty the write-ahead log, which still holds deleted rows."""
        with self._lock:
            self._connection.executescript(
                "PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);"
            )

    def close(self) -> None:
        with self._lock:
            self._connection.close()
