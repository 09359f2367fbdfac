"""Optional dependencies."""

import importlib
from types import ModuleType

from everlearn._core.errors import InputError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}; in the Everlearn checkout, run: pip install '.[{extra}]'"
        ) from error
