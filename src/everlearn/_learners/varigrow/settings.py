"""VariGrow's settings. `docs/settings.md` explains each."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import Field

from everlearn._core.errors import InputError
from everlearn._drift.tracker import TrackerSettings
from everlearn._nn.architectures import BackboneName

_BUILT_IN = get_args(BackboneName)
_PRETRAINED_SHAPE = {"image_size": 98, "channels": 3}  # the smaller size that DINOv2 trained at


class VariGrowSettings(TrackerSettings):
    PAPER: ClassVar[Mapping[str, Any]] = {
        "backbone": "resnet18",
        "image_size": 32,
        "batch_size": 128,
        "shift": 0.125,
        "flip": True,
        "max_contexts": 50,
        "least_open": 0.25,
    }

    learning_rate: float = Field(default=3e-3, gt=0)
    weight_decay: float = Field(default=0.05, ge=0)
    backbone: str = "small"
    width: float = Field(default=1.0, gt=0, le=8)
    replay: Literal["stored", "generative"] = "stored"
    memory_size: int = Field(default=2000, ge=0, le=1_000_000)
    replay_ratio: float = Field(default=0.5, ge=0, le=16)
    shift: float = Field(default=0.06, ge=0, le=0.5)
    flip: bool = False
    alpha: float = Field(default=1.0, gt=0)
    temperature: float = Field(default=1.0, gt=0)
    sparsity: float = Field(default=0.5, ge=0)
    least_open: float = Field(default=0.5, gt=0, le=1)
    prediction: Literal["joint", "mixture"] = "joint"

    @property
    def pretrained(self) -> bool:
        return self.backbone not in _BUILT_IN

    @classmethod
    def resolve(cls, given: Mapping[str, Any]) -> Self:
        backbone = given.get("backbone")
        if not isinstance(backbone, str | os.PathLike) or backbone in _BUILT_IN:
            return super().resolve(given)
        shape = {key: usual for key, usual in _PRETRAINED_SHAPE.items() if given.get(key) is None}
        return super().resolve({**given, **shape, "backbone": _pretrained_name(backbone)})


def _pretrained_name(given: str | os.PathLike[str]) -> str:
    """A folder's absolute path, which holds from any directory, or else `owner/model`."""
    name = os.fspath(given)
    folder = Path(name).expanduser() if name.startswith("~/") else Path(name)
    is_path = not isinstance(given, str) or name.startswith(".") or folder.is_absolute()
    if is_path or "\\" in name or name.count("/") > 1 or (name and os.access(folder, os.F_OK)):
        return str(folder.absolute())
    if "/" in name:
        return name
    close = difflib.get_close_matches(name, _BUILT_IN, n=1)
    raise InputError(
        f"setting backbone={name!r}: {f'did you mean {close[0]!r}? ' if close else ''}"
        f"give one of {', '.join(_BUILT_IN)}, a folder that holds a pretrained model, or a "
        "model's full name on the Hugging Face Hub, such as facebook/dinov2-small"
    )
