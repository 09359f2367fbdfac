"""CSV manifests with a `path` column and an optional `label` column."""

import csv
import io
import os
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from everlearn._core.errors import InputError
from everlearn._core.text import guess_encoding
from everlearn._data.dataset import Dataset
from everlearn._data.labels import tidy_label
from everlearn._data.limits import read_whole

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 1000
Rows = Iterator[tuple[int, list[str]]]


class Table(NamedTuple):
    header: list[str]
    rows: Rows


class Entry(NamedTuple):
    row: int
    file: str
    label: str


def read_manifest(manifest: Path, *, labelled: bool = True, missing_ok: bool = False) -> Dataset:
    """Without `labelled`, the label column is not looked at."""
    content = read_whole(manifest)
    for column in ("path", "file_name"):
        if (table := find_table(manifest, content, column)) is not None:
            break
    else:
        raise InputError(f"{manifest} has no header row with a column named path")
    labelled = labelled and "label" in table.header
    files, labels = [], []
    for number, written, label in table_entries(manifest, table, column, labelled=labelled):
        try:
            files.append(_locate(manifest.parent, written, missing_ok))
        except InputError as error:
            raise InputError(f"{manifest}, row {number}: {error}") from None
        labels.append(label)
    if not files:
        raise InputError(f"{manifest} lists no images")
    return Dataset(images=files, labels=np.array(labels) if labelled else None)


def table_entries(manifest: Path, table: Table, column: str, *, labelled: bool) -> Iterator[Entry]:
    for name in (column, "label"):
        if table.header.count(name) > 1:
            raise InputError(f"{manifest} has more than one {name} column")
    for number, cells in table.rows:
        try:
            yield Entry(number, *_fields(table.header, cells, column, labelled))
        except InputError as error:
            raise InputError(f"{manifest}, row {number}: {error}") from None


def find_table(manifest: Path, content: bytes, column: str) -> Table | None:
    """The header that has `column`, wherever it stands, and the filled rows below it."""
    encoding, tables = guess_encoding(content), []
    for delimiter in _DELIMITERS:
        text = io.TextIOWrapper(io.BytesIO(content), encoding, errors="replace", newline="")
        rows = _filled_rows(manifest, text, delimiter)
        with suppress(InputError):  # a wrong delimiter can make any row unreadable
            for _, cells in islice(rows, _ROWS_ABOVE_HEADER):
                if column in (header := [cell.lower().replace(" ", "_") for cell in cells]):
                    tables.append(Table(header, rows))
                    break
    return max(tables, key=lambda table: len(table.header), default=None)


def _filled_rows(manifest: Path, lines: Iterator[str], delimiter: str) -> Rows:
    """Numbered as a spreadsheet numbers them."""
    number = 0
    try:
        for number, row in enumerate(
            csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
        ):
            if any(cells := [cell.strip() for cell in row]):
                yield number, cells
    except csv.Error as error:
        raise InputError(f"{manifest}, row {number + 1}: {error}; is a quote left open?") from None


def _fields(header: list[str], cells: list[str], column: str, labelled: bool) -> tuple[str, str]:
    if any(cells[len(header) :]):
        raise InputError("more cells than the header has; quote text with commas")
    row = dict(zip(header, cells, strict=False))
    path, label = row.get(column, ""), row.get("label", "")
    if "\n" in path + label or "\r" in path + label:
        raise InputError("a cell runs on into the next line; is a quote left open?")
    if not path:
        raise InputError(f"the {column} is empty")
    if labelled and not label:
        raise InputError("the label is empty")
    return path, tidy_label(label)


def _locate(folder: Path, written: str, missing_ok: bool) -> Path:
    slashed = written.replace("\\", "/")
    tidy = tidy_label(slashed)
    in_any_locale = os.fsdecode(slashed.encode())
    for spelling in (written, slashed, tidy, unicodedata.normalize("NFD", tidy), in_any_locale):
        if os.path.isfile(file := folder / spelling):  # noqa: PTH113 (Path's raises on long names)
            return file
    if missing_ok and not os.path.exists(folder / slashed):  # noqa: PTH110
        return folder / slashed
    raise InputError(f"there is no file {folder / slashed}")
