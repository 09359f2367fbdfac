"""One safetensors file with a JSON header. `docs/model-file.md` describes the format."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from everlearn._core.errors import EverlearnError, FileError, ModelFileError, reason
from everlearn._core.files import PathLike, atomic_write
from everlearn._core.version import __version__

FORMAT_VERSION = 1
SUMMARY_FIELDS = (
    "method",
    "classes",
    "n_seen",
    "n_contexts",
    "parameters",
    "image_shape",
    "events",
    "settings",
)
_HEADER_KEY = "everlearn"
_TENSOR_MARK = "$tensor"


def write(path: PathLike, header: dict[str, Any], state: dict[str, Any]) -> None:
    """Save a tree of arrays and JSON values under a header that holds `SUMMARY_FIELDS`."""
    from safetensors.numpy import save  # keeps NumPy out of `import everlearn`

    tensors: dict[str, Any] = {}
    document = {
        "format_version": FORMAT_VERSION,
        "library_version": __version__,
        **header,
        "state": _extract_tensors(state, "", tensors),
        "checksum": _checksum(tensors),
    }
    content = save(tensors, metadata={_HEADER_KEY: json.dumps(document, allow_nan=False)})
    with atomic_write(path) as file:
        file.write(content)


def read_header(path: PathLike) -> dict[str, Any]:
    with _opened(path) as (header, _):
        return header


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header, and the state with its arrays put back."""
    with _opened(path) as (header, file):
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(tensors) != header["checksum"]:
            raise ModelFileError(f"{path} is damaged: its tensors do not match their checksum")
        return header, _insert_tensors(header["state"], tensors)


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[dict[str, Any], Any]]:
    try:
        Path(path).open("rb").close()
    except OSError as error:
        raise FileError(f"cannot read model {path}: {reason(error)}") from None
    try:
        with safe_open(path, framework="numpy") as file:
            yield _checked_header(path, file.metadata() or {}), file
    except EverlearnError:
        raise
    except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise ModelFileError(
            f"{path} is cut short, damaged or not an Everlearn model ({reason(error)})"
        ) from None


def _checked_header(path: PathLike, metadata: dict[str, str]) -> dict[str, Any]:
    if _HEADER_KEY not in metadata:
        raise ModelFileError(f"{path} is not an Everlearn model: another program wrote it")
    header: dict[str, Any] = json.loads(metadata[_HEADER_KEY])
    if header["format_version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {header['format_version']}, newer than the version "
            f"{FORMAT_VERSION} that Everlearn {__version__} reads; upgrade Everlearn"
        )
    if missing := [name for name in SUMMARY_FIELDS if name not in header]:
        raise ModelFileError(f"{path} is damaged: its header lacks {', '.join(missing)}")
    return header


def _extract_tensors(node: Any, name: str, tensors: dict[str, Any]) -> Any:
    if isinstance(node, dict):
        return {key: _extract_tensors(node[key], f"{name}/{key}", tensors) for key in node}
    if isinstance(node, list | tuple):
        return [_extract_tensors(item, f"{name}/{i}", tensors) for i, item in enumerate(node)]
    if node is None or isinstance(node, str | int | float):
        return node
    array = node.numpy(force=True) if hasattr(node, "numpy") else node
    tensors[name[1:]] = array.copy(order="C")
    return {_TENSOR_MARK: name[1:]}


def _insert_tensors(node: Any, tensors: dict[str, Any]) -> Any:
    if isinstance(node, list):
        return [_insert_tensors(item, tensors) for item in node]
    if not isinstance(node, dict):
        return node
    if _TENSOR_MARK in node:
        return tensors[node[_TENSOR_MARK]]
    return {key: _insert_tensors(value, tensors) for key, value in node.items()}


def _checksum(tensors: dict[str, Any]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].tobytes(), checksum)
    return checksum
