"""Finding and opening a pretrained model's files, with no pickle and none of their own code."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import torch
from torch import nn

from everlearn._core.errors import EverlearnError, FileError, InputError, reason
from everlearn._core.extras import require

_CONFIG, _SCALING, _WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
_IMAGENET_SCALING = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


class Checkpoint(NamedTuple):
    model: nn.Module
    mean: torch.Tensor
    """What the model expects to be taken from pixels in 0..1, before they are divided by `std`."""
    std: torch.Tensor
    fingerprint: str


def open_checkpoint(name: str) -> Checkpoint:
    """`name` is a folder's absolute path, or the name of a model on the Hugging Face Hub."""
    transformers = require("transformers", "pretrained", f"the backbone {name}")
    try:
        folder = Path(name) if Path(name).is_absolute() else _fetch(name)
        if not folder.is_dir():
            raise FileError(f"cannot load the backbone {name}: there is no such folder")
        weights = sorted(folder.glob("model*.safetensors"))
        if not weights or not (folder / _CONFIG).is_file():
            raise FileError(
                f"cannot load the backbone {name}: it needs {_CONFIG} and {_WEIGHTS}; "
                "weights in other formats can run code, and are not read"
            )
        fingerprint = _fingerprint([folder / _CONFIG, folder / _SCALING, *weights])
        return Checkpoint(_model(transformers, folder, name), *_scaling(folder), fingerprint)
    except EverlearnError:
        raise
    except Exception as error:  # the Hub's client and transformers raise many types
        raise FileError(f"cannot load the backbone {name}: {first_line(error)}") from error


def first_line(error: BaseException) -> str:
    return reason(error).strip().partition("\n")[0]


def _fetch(name: str) -> Path:
    """The model's folder in the Hub's cache. Files that are there already cause no request."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, _CONFIG)
        folder = Path(config if isinstance(config, str) else hf_hub_download(name, _CONFIG)).parent
        for file in (_SCALING, _WEIGHTS):
            if try_to_load_from_cache(name, file) is None:
                try:
                    folder = Path(hf_hub_download(name, file)).parent
                except errors.EntryNotFoundError as error:
                    if isinstance(error, errors.LocalEntryNotFoundError):  # no connection
                        raise
    except (OSError, errors.EntryNotFoundError) as error:
        raise FileError(
            f"the backbone {name} is not a folder here, and cannot be downloaded from the "
            "Hugging Face Hub; check the name and the connection, or give a folder that holds "
            f"the model ({first_line(error)})"
        ) from error
    return folder


def _model(transformers: ModuleType, folder: Path, name: str) -> nn.Module:
    config = json.loads((folder / _CONFIG).read_bytes())
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"the backbone {name} is of the type {config.get('model_type')!r}, which transformers "
            f"{transformers.__version__} lacks; code that comes with a model is never run"
        )
    with _quiet(transformers.logging):
        model, loading = transformers.AutoModel.from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            attn_implementation="eager",  # a config could name a kernel to download instead
            output_loading_info=True,
        )
    if model.main_input_name != "pixel_values":
        raise InputError(f"the backbone {name} is a {type(model).__name__}, not an image encoder")
    # Classifiers are published without the pooler, and features do not pass through it.
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith("pooler.")):
        raise FileError(f"cannot load the backbone {name}: its weights lack {missing[0]}")
    frozen: nn.Module = model.float().eval().requires_grad_(False)
    return frozen


def _scaling(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    file = folder / _SCALING
    given = json.loads(file.read_bytes()) if file.is_file() else {}
    if not given.get("do_normalize", True):
        given = {"image_mean": [0.0], "image_std": [1.0]}
    mean, std = (
        torch.tensor(given.get(key) or usual, dtype=torch.float32).view(-1, 1, 1)
        for key, usual in _IMAGENET_SCALING.items()
    )
    return mean, std


def _fingerprint(files: list[Path]) -> str:
    """Of the files, because the names of loaded weights change with transformers' version."""
    digest = hashlib.sha256()
    for path in filter(Path.is_file, files):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def _quiet(logging: ModuleType) -> Iterator[None]:
    """Without a progress bar, or a table of the classifier's weights that go unused."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
