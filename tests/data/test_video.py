import io

import numpy as np
import pytest
from PIL import Image

import everlearn
from everlearn._data.pictures import read_bytes
from everlearn._data.video import read_video
from tests.videos import write_video

COUNT = 320


def numbered_frames():
    """Each frame shows its number in binary, which survives compression."""
    bits = np.arange(COUNT)[:, None] >> np.arange(9) & 1
    return np.kron(255 * bits[:, None], np.ones((16, 16))).astype(np.uint8)


def number_in(frame):
    row = np.asarray(Image.open(io.BytesIO(read_bytes(frame))).convert("L"))[8, 8::16]
    return int((row > 127) @ 2 ** np.arange(9))


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4"), ("b.avi", "libx264")],
)
def test_frames_can_be_read_in_any_order(tmp_path, name, codec):
    frames = everlearn.datasets.load(write_video(tmp_path / name, numbered_frames(), codec)).images
    assert len(frames) == COUNT
    order = [0, 1, 3, 2, 40, 300, 301, 5, 319, 270]
    assert [number_in(frames[number]) for number in order] == order


def test_one_frame_for_each_span_of_time(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered_frames())
    frames = read_video(path, every=4).images
    assert [number_in(frame) for frame in frames] == [0, 100, 200, 300]
    assert str(frames[1]) == f"{path}#t=4.000"
    with pytest.raises(everlearn.InputError, match="above 0 seconds"):
        read_video(path, every=0)


@pytest.mark.parametrize("content", [b"", b"no video"])
def test_a_bad_file_is_named(tmp_path, content):
    pytest.importorskip("av")
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(everlearn.FileError, match=r"cannot read video .*a\.mp4"):
        read_video(tmp_path / "a.mp4")
