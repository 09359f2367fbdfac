"""CSV files that a spreadsheet reads as text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from everlearn._cli import terminal
from everlearn._core.files import write_bytes

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def write_csv(out: Path | None, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """To standard output when `out` is None."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(header)
    writer.writerows([_as_text(cell) for cell in row] for row in rows)
    text = buffer.getvalue()
    if out is not None:
        write_bytes(out, text.encode(errors="backslashreplace"))
        return
    with terminal.standard_output() as stream:
        if stream.isatty():
            for line in text.split("\r\n")[:-1]:
                terminal.result(line)
        else:
            stream.buffer.write(text.encode(errors="backslashreplace"))


def _as_text(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet from running `=1+1`."""
    if not isinstance(cell, str) or _PLAIN_NUMBER.fullmatch(cell):
        return cell
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
