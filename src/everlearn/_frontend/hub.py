"""Finding a pretrained model's files, in a folder or on the Hugging Face Hub."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from everlearn._core.errors import EverlearnError, FileError, InputError, reason
from everlearn._core.extras import require

_CONFIG, _PROCESSOR, _WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
_DOWNLOADED = [_CONFIG, _PROCESSOR, _WEIGHTS, f"{_WEIGHTS}.index.json", "model-*-of-*.safetensors"]


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: Path
    revision: str | None
    """The commit on the Hub; None for a folder."""
    fingerprint: str
    weight_bytes: int
    config: dict[str, Any] = field(compare=False)
    processor: dict[str, Any] = field(compare=False)
    """The image processor's settings; empty if the model was published without."""


def locate(name: str, revision: str | None = None) -> ModelFiles:
    """`name` is a folder's absolute path, or the name of a model on the Hub."""
    with loading(name):
        on_hub = not Path(name).is_absolute()
        folder = _snapshot(name, revision) if on_hub else Path(name)
        if not folder.is_dir():
            raise FileError(f"cannot load the backbone {name}: there is no such folder")
        weights = _weights(folder)
        if not weights or not (folder / _CONFIG).is_file():
            raise FileError(
                f"cannot load the backbone {name}: it needs {_CONFIG} and {_WEIGHTS}; "
                "weights in other formats can run code, and are not read"
            )
        config = _settings(folder / _CONFIG)
        if "model_type" not in config and "architecture" in config:
            raise InputError(
                f"the backbone {name} is a checkpoint of the timm library, whose format is not "
                "read; give one that transformers saved, such as microsoft/resnet-50"
            )
        return ModelFiles(
            name,
            folder,
            folder.name if on_hub else None,
            _fingerprint([folder / _CONFIG, folder / _PROCESSOR, *weights]),
            sum(path.stat().st_size for path in weights),
            config,
            _settings(folder / _PROCESSOR),
        )


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Name the backbone in whatever goes wrong."""
    try:
        yield
    except EverlearnError:
        raise
    except Exception as error:  # the Hub's client and transformers raise many types
        raise FileError(f"cannot load the backbone {name}: {first_line(error)}") from error


def first_line(error: BaseException) -> str:
    return reason(error).strip().partition("\n")[0]


def _snapshot(name: str, revision: str | None) -> Path:
    """The model's folder in the Hub's cache. If it is whole, no request is made."""
    hub = require("huggingface_hub", "pretrained", f"the backbone {name}")
    from huggingface_hub.constants import HF_HUB_CACHE

    wanted = {"repo_id": name, "revision": revision, "allow_patterns": _DOWNLOADED}
    with suppress(OSError):
        if revision:  # importing the client would be a tenth of a short command's time
            entry = f"models--{name.replace('/', '--')}"
            folder = Path(HF_HUB_CACHE, entry, "snapshots", revision).expanduser()
        else:
            folder = Path(hub.snapshot_download(**wanted, local_files_only=True))
        # Another program may have fetched only the files that it needed.
        if _weights(folder) and (folder / _CONFIG).is_file() and (folder / _PROCESSOR).is_file():
            return folder
    try:
        return Path(hub.snapshot_download(**wanted))
    except OSError as error:
        raise FileError(
            f"the backbone {name} is not a folder here, and cannot be downloaded from the "
            "Hugging Face Hub; check the name and the connection, or give a folder that holds "
            f"the model ({first_line(error)})"
        ) from error


def _weights(folder: Path) -> list[Path]:
    return sorted(folder.glob("model*.safetensors"))


def _settings(path: Path) -> dict[str, Any]:
    settings = json.loads(path.read_bytes()) if path.is_file() else {}
    if not isinstance(settings, dict):
        raise ValueError(f"{path.name} does not hold settings by name")
    return settings


def _fingerprint(files: list[Path]) -> str:
    """Of the files, because the names of loaded weights change with transformers' version."""
    digest = hashlib.sha256()
    for path in filter(Path.is_file, files):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
