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
from everlearn._core.version import __version__
from everlearn._registry import create, load, methods

if TYPE_CHECKING:
    from everlearn import datasets, metrics
    from everlearn._cudos.learner import CUDOS
    from everlearn._varigrow.learner import VariGrow

__all__ = [
    "CUDOS",
    "DivergenceError",
    "Event",
    "EverlearnError",
    "FileError",
    "InputError",
    "ModelFileError",
    "NotFittedError",
    "VariGrow",
    "__version__",
    "create",
    "datasets",
    "load",
    "methods",
    "metrics",
]


def __getattr__(name: str) -> object:
    """Import torch only when a learner is asked for, so that the command line starts fast."""
    if name in ("CUDOS", "VariGrow"):
        return importlib.import_module("everlearn._registry").learner_class(name)
    if name in ("datasets", "metrics"):
        return importlib.import_module(f"everlearn.{name}")
    raise AttributeError(f"module 'everlearn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
