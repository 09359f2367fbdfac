"""A backbone's features on disk, so that later commands need not compute them again."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

import numpy as np

from everlearn._core.block import Features
from everlearn._core.errors import FileError, reason

FOLDER_VARIABLE = "EVERLEARN_FEATURE_CACHE"
_LONGEST_WAIT = 60  # seconds, for another process's write


class FeatureStore:
    """One SQLite file of rows of `width` numbers, by the digest of their image."""

    def __init__(self, path: Path, width: int) -> None:
        self._path, self._width = path, width
        with self._connection() as database:
            database.execute("CREATE TABLE IF NOT EXISTS rows (image BLOB PRIMARY KEY, row BLOB)")

    @classmethod
    def if_wanted(cls, name: str, width: int) -> Self | None:
        folder = os.environ.get(FOLDER_VARIABLE)
        return cls(Path(folder, f"{name}.sqlite").absolute(), width) if folder else None

    def read(self, digests: Iterable[bytes]) -> dict[bytes, Features]:
        """Those that are there, and whole."""
        query = "SELECT row FROM rows WHERE image = ? AND length(row) = ?"
        with self._connection() as database:
            return {
                digest: np.frombuffer(row, "<f4")
                for digest in digests
                for (row,) in database.execute(query, (digest, 4 * self._width))
            }

    def write(self, rows: Mapping[bytes, Features]) -> None:
        records = ((digest, row.astype("<f4").tobytes()) for digest, row in rows.items())
        with self._connection() as database:
            database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", records)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=_LONGEST_WAIT)) as database, database:
                yield database
        except (OSError, sqlite3.Error) as error:
            raise FileError(
                f"cannot use the feature cache {self._path}: {reason(error)}; "
                f"delete it, or change {FOLDER_VARIABLE}"
            ) from None
