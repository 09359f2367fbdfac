"""`metadata.csv` and `metadata.jsonl`, which label the images of the folder that they lie in."""

import json
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from everlearn._core.errors import InputError
from everlearn._core.text import guess_encoding
from everlearn._data.folders import Listing
from everlearn._data.labels import tidy_label
from everlearn._data.manifest import Entry, find_table, table_entries

TABLE_NAMES = ("metadata.csv", "metadata.jsonl")


class LabelTable(NamedTuple):
    path: Path
    labels: dict[Path, str]


def tables_in(listing: Listing, folder: Path) -> list[Path]:
    return [f for f in listing.others if f.name.lower() in TABLE_NAMES and f.parent == folder]


def read_label_table(
    listing: Listing, read: Callable[[Path], bytes], *, missing_ok: bool
) -> LabelTable | None:
    """None unless the folder has such a file, with the columns `file_name` and `label`."""
    found = {}
    for path in tables_in(listing, listing.root):
        reader = _csv_entries if path.suffix.lower() == ".csv" else _jsonl_entries
        if entries := [*reader(path, read(path))]:
            found[path] = entries
    if len(found) > 1:
        raise InputError(f"{listing.root} has labels in both {' and '.join(TABLE_NAMES)}; keep one")
    if not found:
        return None
    ((path, entries),) = found.items()
    depth = len(listing.root.parts)
    files = {_key("/".join(f.parts[depth:])): f for f in (*listing.images(), *listing.others)}
    labels: dict[Path, str] = {}
    for number, written, label in entries:
        file = files.get(_key(written))
        if file is None and not missing_ok:
            raise InputError(f"{path}, row {number}: there is no file {written} in {listing.root}")
        file = file or listing.root / _key(f"/{written}").lstrip("/")
        if labels.setdefault(file, label) != label:
            raise InputError(f"{path}, row {number}: an earlier row gives {written} another label")
    return LabelTable(path, labels)


def _key(name: str) -> str:
    return posixpath.normpath(tidy_label(name).replace("\\", "/"))


def _csv_entries(path: Path, content: bytes) -> Iterator[Entry]:
    table = find_table(path, content, "file_name")
    if table is not None and "label" in table.header:
        yield from table_entries(path, table, "file_name", labelled=True)


def _jsonl_entries(path: Path, content: bytes) -> Iterator[Entry]:
    text = content.decode(guess_encoding(content), errors="replace")
    if '"file_name"' not in text or '"label"' not in text:
        return
    rows = {}
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if not line.strip():
            continue
        try:
            rows[number] = dict(**json.loads(line))
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{path}, row {number}: it is not one JSON object") from None
    if not any("label" in row for row in rows.values()):  # the word may stand deeper inside
        return
    for number, row in rows.items():
        name, label = row.get("file_name"), row.get("label")
        if not isinstance(name, str) or not name:
            raise InputError(f"{path}, row {number}: the file_name is empty or not text")
        if not isinstance(label, str | int) or not str(label).strip():
            raise InputError(
                f"{path}, row {number}: the label is {json.dumps(label):.60}, "
                "but must be text or a whole number"
            )
        yield Entry(number, name, tidy_label(str(label).strip()))
