"""What a TIFF declares about its samples, which Pillow heeds only in part."""

from typing import IO, Any

from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from everlearn._core.errors import InputError

_BIGTIFF, _BIG_ENDIAN_BIGTIFF = b"II+\0", b"MM\0+"
_SIGNATURES = (b"II*\0", b"MM\0*", _BIGTIFF)
_SIGNED = 2
_SAMPLE_KINDS = {1: "integer", _SIGNED: "signed integer", 3: "float"}
_WHITE_IS_ZERO, _SEPARATE_PLANES = 0, 2


def declared_range(image: Image.Image) -> tuple[int, int] | None:
    """The values of black and of white in a grey TIFF whose samples Pillow hands on as stored."""
    tags = getattr(image, "tag_v2", None)
    if tags is None:
        return None
    bits, is_signed = _first(tags, Tag.BitsPerSample), _first(tags, Tag.SampleFormat) == _SIGNED
    if image.mode == "F":
        top = 1
    elif image.mode.startswith("I") or (image.mode == "L" and is_signed):
        # Pillow itself writes 16-bit values in 32 bits.
        top = 65_535 if bits > 16 else 2 ** (bits - is_signed) - 1
    else:
        return None
    return (top, 0) if tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO else (0, top)


def check_readable(image: Image.Image) -> None:
    """Refuse the kinds that Pillow opens, and then reads as noise."""
    tags = getattr(image, "tag_v2", None)
    if tags is None:
        return
    is_compressed = image.info.get("compression") != "raw"
    in_planes = tags.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES
    is_deep = _first(tags, Tag.BitsPerSample) > 8 and len(image.getbands()) > 1
    if in_planes and (image.mode == "LA" or (is_deep and not is_compressed)):
        raise InputError(_refusal(f"{_kind(tags)}, in separate planes"))
    if tags.prefix == b"MM" and is_compressed and image.mode in ("I", "F"):
        raise InputError(_refusal(_kind(tags)))


def why_unreadable(file: IO[bytes]) -> str | None:
    """For a file that Pillow would not open. None if it is no TIFF."""
    file.seek(0)
    head = file.read(16)
    if head.startswith(_BIG_ENDIAN_BIGTIFF):
        return _refusal("a big-endian BigTIFF")
    if not head.startswith(_SIGNATURES):
        return None
    try:
        tags = TiffImagePlugin.ImageFileDirectory_v2(
            head if head.startswith(_BIGTIFF) else head[:8]
        )
        file.seek(tags.next)
        tags.load(file)
        if Tag.ImageWidth in tags and Tag.ImageLength in tags:
            return _refusal(_kind(tags))
    except Exception:  # Pillow's parser raises many types on damaged data
        pass
    return "it is a TIFF that is damaged or cut short"


def _kind(tags: Any) -> str:
    bands, bits = _first(tags, Tag.SamplesPerPixel), _first(tags, Tag.BitsPerSample)
    sample = _SAMPLE_KINDS.get(_first(tags, Tag.SampleFormat), "complex or untyped")
    facts = [f"{bands}-channel {bits}-bit {sample}"]
    if tags.prefix == b"MM":
        facts.append("big-endian")
    if tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
        facts.append("white as zero")
    if (code := _first(tags, Tag.Compression)) != 1:
        facts.append(f"compression {TiffImagePlugin.COMPRESSION_INFO.get(code, code)}")
    return ", ".join(facts)


def _refusal(kind: str) -> str:
    return f"it is a kind of TIFF that is not supported ({kind}); save it as a PNG"


def _first(tags: Any, tag: Tag) -> int:
    """The first band's value. Each of these tags is 1 by default."""
    value = tags.get(tag, 1)
    return int(value[0] if isinstance(value, tuple) else value)
