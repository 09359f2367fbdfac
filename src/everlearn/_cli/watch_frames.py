"""Live frames that may yet join a group. No file holds them, and memory could not."""

import io
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from everlearn._core.errors import FileError, reason
from everlearn._core.wording import printable
from everlearn._data.live import LiveFrame

_LONGEST_SIDE = 960


class KeptFrames:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # a private scratch file, which even a kill does not leave
        self._db.execute("CREATE TABLE frames (name TEXT PRIMARY KEY, jpeg BLOB)")

    def add(self, frames: Sequence[LiveFrame]) -> None:
        rows = [(frame.name, _jpeg(frame.picture)) for frame in frames]
        with self._writing():
            self._db.executemany("INSERT OR IGNORE INTO frames VALUES (?, ?)", rows)

    def get(self, name: str) -> NDArray[np.uint8] | None:
        # A file's name may hold bytes that SQLite takes for no text.
        found = self._db.execute("SELECT jpeg FROM frames WHERE name = ?", [printable(name)])
        return next((np.asarray(Image.open(io.BytesIO(jpeg))) for (jpeg,) in found), None)

    def keep_only(self, names: Sequence[str]) -> None:
        with self._writing():
            self._db.execute(
                "DELETE FROM frames WHERE name NOT IN (SELECT value FROM json_each(?))",
                [json.dumps(names)],
            )

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._db:
                yield
        except sqlite3.Error as error:
            raise FileError(
                f"cannot keep frames for --groups in the temporary folder: {reason(error)}"
            ) from None


def _jpeg(picture: Image.Image) -> bytes:
    picture, file = picture.convert("RGB"), io.BytesIO()
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), reducing_gap=1.0)
    picture.save(file, "JPEG", quality=95, subsampling=0)
    return file.getvalue()
