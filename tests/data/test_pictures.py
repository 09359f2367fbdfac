import io
import os

import numpy as np
import pytest
from PIL import Image

from everlearn import FileError
from everlearn._data import pictures
from everlearn._data.images import as_pictures, at_size, sources_of
from tests.helpers import write_image


@pytest.mark.parametrize("name", ["large.jpg", "a.png", "a.webp", "a.tif"])
def test_every_form_of_a_file_gives_the_same_pixels(tmp_path, name):
    path, exif = tmp_path / name, Image.Exif()
    exif[0x0112] = 3
    noise = np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8)
    Image.fromarray(noise).save(path, exif=exif)
    content = path.read_bytes()
    with path.open("rb") as file, Image.open(path) as opened:
        forms = [str(path), content, bytearray(content), memoryview(content), io.BytesIO(content)]
        first, *others = at_size([path, *forms, file, opened], 8)
    for pixels in others:
        np.testing.assert_array_equal(pixels, first)


def test_a_file_object_is_read_whole_and_left_as_it_was(tmp_path):
    with write_image(tmp_path / "a.png").open("rb") as file:
        file.seek(5)
        assert (at_size([file, file], 8) == (200, 30, 30)).all()
        assert file.tell() == 5


def test_a_pipe_is_read_and_has_no_source(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, write_image(tmp_path / "a.png").read_bytes())
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        given = as_pictures([pipe])
    assert sources_of(given) == [""]
    assert (at_size(given, 8) == (200, 30, 30)).all()


def test_the_source_is_the_path_or_the_name(tmp_path):
    path = write_image(tmp_path / "a.jpg")
    upload = io.BytesIO(path.read_bytes())
    upload.name = "<b>upload</b>.jpg"
    with path.open("rb") as file, Image.open(path) as opened:
        given = as_pictures([path, file, opened, upload, path.read_bytes(), np.zeros((8, 8))])
    assert sources_of(given) == [str(path)] * 3 + [upload.name, "", ""]


def test_an_error_gives_the_name_or_else_the_position(tmp_path):
    good, bad = write_image(tmp_path / "a.png"), io.BytesIO(b"words")
    with pytest.raises(FileError, match="cannot read image 1: it is not an image"):
        at_size([good, b"words"], 8)
    bad.name = "upload.png"
    with pytest.raises(FileError, match=r"cannot read upload\.png: it is not an image"):
        at_size([good, bad], 8)


@pytest.mark.parametrize(
    ("mode", "cause"), [("r", "open as text"), ("ab", "not open for reading"), ("rb", "closed")]
)
def test_a_file_that_cannot_give_bytes_is_named(tmp_path, mode, cause):
    with write_image(tmp_path / "a.png").open(mode) as file:
        if cause == "closed":
            file.close()
        with pytest.raises(FileError, match=rf"a\.png: .*{cause}"):
            as_pictures([file])


def test_a_file_object_is_not_read_past_the_limit(monkeypatch):
    monkeypatch.setattr("everlearn._data.limits.MAX_PARSED_BYTES", 2**20)
    monkeypatch.setattr(pictures, "MAX_PARSED_BYTES", 2**20)
    with pytest.raises(FileError, match="limit of 1 MiB"):
        as_pictures([io.BytesIO(bytes(2**21))])
