"""Keeping one training step's freed memory for the next."""

import ctypes
import os
import platform
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's names for them, from malloc.h
_KEPT_BYTES, _LARGEST_HEAP_BLOCK = 2**29, 2**25


@cache
def keep_freed_memory() -> None:
    """glibc hands large freed blocks back at once, and each step would fault them in again.

    This holds for the whole process, so it gives way to any choice in the environment.
    """
    chosen = any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not chosen:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
