"""CSV manifests with a `path` column and an optional `label` column."""

import codecs
import csv
import io
import unicodedata
from pathlib import Path

import numpy as np

from everlearn._core.errors import InputError
from everlearn._data.dataset import Dataset

_DELIMITERS = ",;\t|"
Rows = list[tuple[int, list[str]]]


def read_manifest(manifest: Path, *, labelled: bool = True) -> Dataset:
    """Without `labelled`, the label column is not looked at."""
    header, rows = _table(manifest)
    for name in ("path", "label"):
        if header.count(name) > 1:
            raise InputError(f"{manifest} has more than one {name} column")
    labelled = labelled and "label" in header
    files, labels = [], []
    for number, cells in rows:
        where = f"{manifest}, row {number}"
        if any(cells[len(header) :]):
            raise InputError(f"{where}: more cells than the header has; quote text with commas")
        row = dict(zip(header, cells, strict=False))
        if any(
            "\n" in row.get(name, "") or "\r" in row.get(name, "") for name in ("path", "label")
        ):
            raise InputError(f"{where}: a cell runs on into the next line; is a quote left open?")
        files.append(_locate(manifest.parent, row.get("path", ""), where))
        if labelled and not row.get("label"):
            raise InputError(f"{where}: the label is empty")
        labels.append(unicodedata.normalize("NFC", row.get("label", "")))
    if not files:
        raise InputError(f"{manifest} lists no images")
    return Dataset(images=files, labels=np.array(labels) if labelled else None)


def _table(manifest: Path) -> tuple[list[str], Rows]:
    """The header, wherever it stands, and the filled rows below it with their numbers."""
    text = _text(manifest.read_bytes())
    tables = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = [(n, [cell.strip() for cell in cells]) for n, cells in enumerate(reader, 1)]
        except csv.Error:
            continue
        for number, cells in rows:
            header = [cell.lower() for cell in cells]
            if "path" in header:
                tables.append((header, [row for row in rows[number:] if any(row[1])]))
                break
    if not tables:
        raise InputError(f"{manifest} has no header row with a column named path")
    return max(tables, key=lambda table: len(table[0]))


def _text(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    if b"\0" in content[:2]:
        return content.decode("utf-16-le" if content[0] else "utf-16-be", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def _locate(folder: Path, written: str, where: str) -> Path:
    if not written:
        raise InputError(f"{where}: the path is empty")
    slashed = written.replace("\\", "/")
    for spelling in (
        written,
        slashed,
        *(unicodedata.normalize(f, slashed) for f in ("NFC", "NFD")),
    ):
        if (folder / spelling).is_file():
            return folder / spelling
    raise InputError(f"{where}: there is no file {folder / slashed}")
