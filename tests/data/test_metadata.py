import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from everlearn import FileError
from everlearn._data.images import at_size

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
UPRIGHT = np.add.outer(np.arange(16) * 12, np.arange(16) * 3).astype(np.uint8)
SHORT, TEXT, BYTE = 3, 2, 1


def exif(*entries):
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


TURNED = (274, SHORT, 1, b"\6")


def saved(pixels, kind, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, quality=98, **options)
    return file.getvalue()


def assert_upright(content):
    np.testing.assert_allclose(at_size([content], 16, 1)[0, ..., 0], UPRIGHT, atol=6)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "block",
    [
        exif(TURNED, (296, TEXT, 2, b"2")),
        exif(TURNED, (282, TEXT, 1, b""), (296, SHORT, 1, b"\2")),
        exif(TURNED, (282, BYTE, 1, b"H"), (296, SHORT, 1, b"\2")),
        exif(TURNED, (34_665, 4, 1, b"\xff\xff\xff\x7f")),
        exif((274, TEXT, 2, b"6")),
        exif((274, BYTE, 1, b"\6")),
    ],
    ids=["text unit", "empty dpi", "byte dpi", "lost table", "text turn", "byte turn"],
)
def test_the_orientation_is_found_in_untidy_exif(kind, block):
    assert_upright(saved(np.rot90(UPRIGHT), kind, exif=block))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "block",
    [b"Exif\0\0words, not a table", exif(TURNED)[:12], exif((274, SHORT, 1, b"\x63"))],
    ids=["words", "cut short", "no such turn"],
)
def test_unreadable_exif_leaves_the_image_as_stored(kind, block):
    assert_upright(saved(UPRIGHT, kind, exif=block))


def chunk(name, data, damage=0):
    checksum = zlib.crc32(name + data) ^ damage
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", checksum)


@pytest.mark.parametrize("place", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize(
    "extra",
    [
        chunk(b"tEXt", b"Title\0a", damage=1),
        chunk(b"zTXt", b"Notes\0\0" + zlib.compress(bytes(2**21))),
        chunk(b"iCCP", b"Profile\0\7"),
        chunk(b"pHYs", b"\0"),
    ],
    ids=["checksum", "long text", "profile", "resolution"],
)
def test_a_png_with_a_bad_side_chunk_is_read(place, extra):
    content = saved(np.rot90(UPRIGHT), "PNG", exif=exif(TURNED))
    assert_upright(content[:place] + extra + content[place:])


@pytest.mark.parametrize(
    ("marker", "data"),
    [
        (0xE2, b"ICC_PROFILE\0"),
        (0xE0, b"JFIF\0"),
        (0xEE, b"Adobe"),
        (0xED, b"Photoshop 3.0\x008BIM\4\4"),
    ],
)
def test_a_jpeg_with_a_bad_side_segment_is_read(marker, data):
    content = saved(np.rot90(UPRIGHT), "JPEG", exif=exif(TURNED))
    assert_upright(
        content[:2] + struct.pack(">BBH", 255, marker, 2 + len(data)) + data + content[2:]
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_missing_pixels_are_still_refused(kind):
    content = saved(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8), kind)
    with pytest.raises(FileError, match="truncated"):
        at_size([content[:-500]], 16)
