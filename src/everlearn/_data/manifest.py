"""CSV manifests with a `path` column and an optional `label` column."""

import csv
import io
import os
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from everlearn._core.errors import InputError
from everlearn._core.text import guess_encoding
from everlearn._data.dataset import Dataset
from everlearn._data.labels import tidy_label
from everlearn._data.limits import read_whole

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 1000
Rows = Iterator[tuple[int, list[str]]]


def read_manifest(manifest: Path, *, labelled: bool = True, missing_ok: bool = False) -> Dataset:
    """Without `labelled`, the label column is not looked at."""
    header, rows = _table(manifest)
    for name in ("path", "label"):
        if header.count(name) > 1:
            raise InputError(f"{manifest} has more than one {name} column")
    labelled = labelled and "label" in header
    files, labels = [], []
    for number, cells in rows:
        try:
            written, label = _fields(header, cells, labelled)
            files.append(_locate(manifest.parent, written, missing_ok))
        except InputError as error:
            raise InputError(f"{manifest}, row {number}: {error}") from None
        labels.append(label)
    if not files:
        raise InputError(f"{manifest} lists no images")
    return Dataset(images=files, labels=np.array(labels) if labelled else None)


def _table(manifest: Path) -> tuple[list[str], Rows]:
    """The header, wherever it stands, and the filled rows below it."""
    content = read_whole(manifest)
    encoding, tables = guess_encoding(content), []
    for delimiter in _DELIMITERS:
        text = io.TextIOWrapper(io.BytesIO(content), encoding, errors="replace", newline="")
        rows = _filled_rows(manifest, text, delimiter)
        with suppress(InputError):  # a wrong delimiter can make any row unreadable
            for _, cells in islice(rows, _ROWS_ABOVE_HEADER):
                if "path" in (header := [cell.lower() for cell in cells]):
                    tables.append((header, rows))
                    break
    if not tables:
        raise InputError(f"{manifest} has no header row with a column named path")
    return max(tables, key=lambda table: len(table[0]))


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


def _fields(header: list[str], cells: list[str], labelled: bool) -> tuple[str, str]:
    if any(cells[len(header) :]):
        raise InputError("more cells than the header has; quote text with commas")
    row = dict(zip(header, cells, strict=False))
    path, label = row.get("path", ""), row.get("label", "")
    if "\n" in path + label or "\r" in path + label:
        raise InputError("a cell runs on into the next line; is a quote left open?")
    if not path:
        raise InputError("the path is empty")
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
