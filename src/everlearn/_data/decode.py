"""One picture, in any mode or file format, to bytes at the working size."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import IO, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from everlearn._core.errors import ImageFileError, InputError, reason
from everlearn._data import tiff
from everlearn._data.limits import MAX_IMAGE_PIXELS, check_pixels
from everlearn._data.metadata import strip_metadata, upright
from everlearn._data.pictures import Picture, open_file, source_of

T = TypeVar("T")

HEIF_SUFFIXES = (".heic", ".heif")
_HEIF_SIGNATURES = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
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

    def measure(image: Image.Image) -> ImageSpec:
        return ImageSpec(max(image.size), 1 if image.mode.split(";")[0] in _GREY_MODES else 3)

    return _read(picture, measure)


def decode(picture: Picture, shape: ImageSpec) -> NDArray[np.uint8]:
    """Upright, opaque and squeezed to the square `shape`, with nothing cropped away."""
    return decode_with_aspect(picture, shape)[0]


def decode_with_aspect(picture: Picture, shape: ImageSpec) -> tuple[NDArray[np.uint8], float]:
    """Also its width over its height, before it was squeezed."""

    def squeeze(image: Image.Image) -> tuple[NDArray[np.uint8], float]:
        if image is not picture:  # a caller's own image must stay as it is
            image.draft(None, (4 * shape.side, 4 * shape.side))  # JPEG decodes at reduced size
        flat = _over_white(_as_it_looks(image))
        if flat.mode == "LAB":  # which Pillow cannot turn grey in one step
            flat = flat.convert("RGB")
        flat = flat.convert("L" if shape.channels == 1 else "RGB")
        method = shape.enlarging if max(flat.size) < shape.side else Image.Resampling.BILINEAR
        pixels = np.asarray(flat.resize((shape.side, shape.side), method)).reshape(shape.shape)
        return pixels, flat.width / flat.height

    return _read(picture, squeeze)


def detached(image: Image.Image) -> Image.Image:
    """A copy that decodes alike, whatever the caller goes on to do with `image` or its file."""
    copy = _read(image, _as_it_looks).copy()
    copy.info = {key: copy.info[key] for key in ("transparency",) if key in copy.info}
    copy.filename = source_of(image)  # type: ignore[attr-defined]
    return copy


def _as_it_looks(image: Image.Image) -> Image.Image:
    tiff.check_readable(image)
    return _to_8_bit(upright(image), tiff.declared_range(image))


def _to_8_bit(image: Image.Image, declared: tuple[int, int] | None) -> Image.Image:
    if declared is None and image.mode != "F" and not image.mode.startswith("I"):
        return image
    black, white = declared or (0, 1 if image.mode == "F" else 65_535)
    values, top = np.asarray(image), max(black, white)
    if not (values.min() >= 0 and values.max() <= top):
        raise InputError(f"its mode is {image.mode}, so its values must lie in 0..{top}")
    grey = np.rint((top - values if black else values) * (255 / top)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _over_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def _read(picture: Picture, use: Callable[[Image.Image], T]) -> T:
    """Open a picture for `use`, and name it in any error that comes of reading it."""
    try:
        if isinstance(picture, Image.Image):
            check_pixels(*picture.size)
            return use(picture)
        # Given a path, Pillow maps the file into memory, and can then scramble a turned TIFF.
        with open_file(picture) as file:
            return _read_file(file, use)
    except Image.DecompressionBombError as error:
        cause = f"it is past the limit of {MAX_IMAGE_PIXELS:,} pixels"
        raise ImageFileError(f"cannot read {picture}: {cause}") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged data
        if isinstance(picture, Image.Image):
            raise InputError(f"cannot read a Pillow image: {reason(error)}") from error
        raise ImageFileError(f"cannot read {picture}: {reason(error)}") from error


def _read_file(file: IO[bytes], use: Callable[[Image.Image], T]) -> T:
    try:
        return _open(file, use)
    except (InputError, Image.DecompressionBombError):
        raise
    except Exception as error:
        with suppress(Exception):  # the fault may lie in the metadata alone
            if stripped := strip_metadata(file):
                content, exif = stripped
                return _open(io.BytesIO(content), use, exif)
        if isinstance(error, UnidentifiedImageError):
            raise InputError(_why_unknown(file)) from error
        raise


def _open(file: IO[bytes], use: Callable[[Image.Image], T], exif: bytes = b"") -> T:
    with Image.open(file, formats=_readable_formats()) as image:
        check_pixels(*image.size)
        if exif:
            image.info["exif"] = exif
        return use(image)


def _why_unknown(file: IO[bytes]) -> str:
    file.seek(0)
    if file.read(12)[4:] in _HEIF_SIGNATURES and "HEIF" not in _readable_formats():
        return 'HEIC needs an extra; in a clone of Everlearn, run: pip install ".[heif]"'
    return tiff.why_unreadable(file) or "it is not an image in a known format"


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
