"""The JSON header of a model file, and the checks that let its readers trust it."""

import json
import math
from typing import Any

from everlearn._core.errors import ModelFileError
from everlearn._core.files import PathLike
from everlearn._core.version import __version__

FORMAT_VERSION = 4
MAX_HEADER_BYTES = 64 * 2**20
METADATA_KEY = "everlearn"

_EVENT = {
    "kind": str,
    "sample": int,
    "start": int,
    "context": int,
    "causes": [str],
    "score": int | float,
    "threshold": int | float,
}
SUMMARY = {
    "method": str,
    "classes": [int | str],
    "n_seen": int,
    "n_contexts": int,
    "parameters": int,
    "image_shape": list | None,
    "events": [_EVENT],
    "settings": dict,
}
"""The form of each field: a type, `[form]` for a list, or a dictionary of forms."""


def parse_header(path: PathLike, content: bytes) -> dict[str, Any]:
    """From the header of a safetensors file to Everlearn's own, if this version can read it."""
    metadata = json.loads(content).get("__metadata__") or {}
    if METADATA_KEY not in metadata:
        raise ModelFileError(f"{path} is not an Everlearn model: another program wrote it")
    header: dict[str, Any] = json.loads(
        metadata[METADATA_KEY], parse_float=_finite, parse_constant=_finite
    )
    if header["format_version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {header['format_version']}, newer than the version "
            f"{FORMAT_VERSION} that Everlearn {__version__} reads; upgrade Everlearn"
        )
    return header


def check_fields(path: PathLike, header: dict[str, Any]) -> None:
    for name, form in {**SUMMARY, "state": dict}.items():
        if name not in header:
            raise ModelFileError(f"{path} is damaged: its header lacks {name}")
        if not _fits(header[name], form):
            raise ModelFileError(f"{path} is damaged: {name} in its header has the wrong form")
    if not _fits(header.get("unfinished"), dict | None):
        raise ModelFileError(f"{path} is damaged: unfinished in its header has the wrong form")


def _fits(value: Any, form: Any) -> bool:
    if isinstance(form, list):
        return isinstance(value, list) and all(_fits(item, form[0]) for item in value)
    if isinstance(form, dict):
        return isinstance(value, dict) and all(_fits(value.get(key), form[key]) for key in form)
    return isinstance(value, form)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.20} is not a finite number")
    return number
