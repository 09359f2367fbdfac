"""The largest inputs that are read, so that a small file cannot exhaust the memory."""

from everlearn._core.errors import InputError

MAX_IMAGE_PIXELS = 80_000_000
MAX_UNPACKED_BYTES = 8 * 2**30


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise InputError(f"{width}x{height} is past the limit of {MAX_IMAGE_PIXELS:,} pixels")


def check_unpacked_size(name: object, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{name} takes {size / 2**30:.1f} GiB in memory, past the limit of "
            f"{MAX_UNPACKED_BYTES // 2**30} GiB; split it into parts"
        )
