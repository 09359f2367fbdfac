"""Learn from a changing stream of images, with no task boundaries."""

import importlib
from typing import TYPE_CHECKING

from everlearn._core.errors import (
    DivergenceError,
    EverlearnError,
    FileError,
    InputError,
    ModelFileError,
    NotFittedError,
)
from everlearn._core.events import Event
from everlearn._core.progress import Progress
from everlearn._core.version import __version__
from everlearn._registry import create, load, methods

if TYPE_CHECKING:
    from everlearn import datasets, metrics
    from everlearn._cudos.model import CUDOS
    from everlearn._frontend.embed import embed
    from everlearn._monitor.monitor import Monitor
    from everlearn._varigrow.model import VariGrow

__all__ = [
    "CUDOS",
    "DivergenceError",
    "Event",
    "EverlearnError",
    "FileError",
    "InputError",
    "ModelFileError",
    "Monitor",
    "NotFittedError",
    "Progress",
    "VariGrow",
    "__version__",
    "create",
    "datasets",
    "embed",
    "load",
    "methods",
    "metrics",
]


_LAZY = {
    "Monitor": "_monitor.monitor",
    "CUDOS": "_cudos.model",
    "VariGrow": "_varigrow.model",
    "embed": "_frontend.embed",
}


def __getattr__(name: str) -> object:
    """Import torch only when it is needed, so that the command line starts fast."""
    if name in _LAZY:
        return getattr(importlib.import_module(f"everlearn.{_LAZY[name]}"), name)
    if name in ("datasets", "metrics", "sklearn"):
        return importlib.import_module(f"everlearn.{name}")
    raise AttributeError(f"module 'everlearn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
