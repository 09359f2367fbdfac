"""One picture, in any mode or file format, to bytes at the working size."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from everlearn._core.errors import ImageFileError, InputError, reason
from everlearn._core.files import PathLike
from everlearn._data.limits import MAX_IMAGE_PIXELS, check_pixels

Picture = Image.Image | PathLike

HEIF_SUFFIXES = (".heic", ".heif")
# Pillow knows more formats, but some of them start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
_GREY_MODES = ("1", "L", "LA", "La", "I", "F")


@dataclass(frozen=True)
class ImageSpec:
    """A square working size, and how pictures are brought to it."""

    side: int
    channels: int
    enlarging: Image.Resampling = Image.Resampling.BILINEAR

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.side, self.side, self.channels

    @property
    def image_bytes(self) -> int:
        return self.side * self.side * self.channels


def natural_shape(picture: Picture) -> ImageSpec:
    """The longer side and the channels, from the header alone."""
    with _opened(picture) as image:
        return ImageSpec(max(image.size), 1 if image.mode.split(";")[0] in _GREY_MODES else 3)


def decode(picture: Picture, shape: ImageSpec) -> NDArray[np.uint8]:
    """Upright, opaque and squeezed to the square `shape`, with nothing cropped away."""
    with _opened(picture) as image:
        if image is not picture:  # a caller's own image must stay as it is
            image.draft(None, (4 * shape.side, 4 * shape.side))  # JPEG decodes at reduced size
        flat = _over_white(_to_8_bit(ImageOps.exif_transpose(image)))
        flat = flat.convert("L" if shape.channels == 1 else "RGB")
        method = shape.enlarging if max(flat.size) < shape.side else Image.Resampling.BILINEAR
        flat = flat.resize((shape.side, shape.side), method)
        return np.asarray(flat).reshape(shape.side, shape.side, shape.channels)


def _to_8_bit(image: Image.Image) -> Image.Image:
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.asarray(image)
    top = 1 if image.mode == "F" else 65_535
    if not (values.min() >= 0 and values.max() <= top):
        raise InputError(f"its mode is {image.mode}, so its values must lie in 0..{top}")
    grey = np.rint(values * (255 / top)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _over_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    """Open a picture, and name it in any error that comes of reading it."""
    try:
        if isinstance(picture, Image.Image):
            check_pixels(*picture.size)
            yield picture
        else:
            with Image.open(picture, formats=_readable_formats()) as image:
                check_pixels(*image.size)
                yield image
    except Exception as error:  # Pillow's decoders raise many types on damaged data
        if isinstance(picture, Image.Image):
            raise InputError(f"cannot read a Pillow image: {reason(error)}") from error
        raise ImageFileError(f"cannot read {picture}: {_cause(picture, error)}") from error


def _cause(path: PathLike, error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it is past the limit of {MAX_IMAGE_PIXELS:,} pixels"
    if not isinstance(error, UnidentifiedImageError):
        return reason(error)
    if os.fspath(path).lower().endswith(HEIF_SUFFIXES) and "HEIF" not in _readable_formats():
        return 'HEIC needs an extra; in a clone of Everlearn, run: pip install ".[heif]"'
    return "it is not an image in a known format"


@cache
def _readable_formats() -> tuple[str, ...]:
    Image.init()
    try:
        import pillow_heif
    except ImportError:
        pass
    else:
        pillow_heif.register_heif_opener()
    return tuple(name for name in _FORMATS if name in Image.OPEN)
