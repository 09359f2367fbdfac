"""Tuning the C allocator, for a process that does nothing but train."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_KEPT_BYTES, _LARGEST_HEAP_BLOCK = 512 * 2**20, 32 * 2**20


def keep_freed_memory() -> None:
    """glibc returns each step's gradients to the system, and the next step faults them in again.

    That cost does not shrink with a rank's share of the batch.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
