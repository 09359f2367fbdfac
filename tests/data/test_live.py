import socket

import numpy as np
import pytest

from everlearn import FileError, InputError
from everlearn._data import live
from everlearn._data.live import LiveStream, is_live, public_name
from tests.streams import Camera
from tests.videos import numbered_frames, write_video
from tests.webhooks import wait_until

pytest.importorskip("av")


@pytest.fixture
def listen(monkeypatch):
    monkeypatch.setattr(live, "_FIRST_PAUSE", 0.001)
    streams = []

    def listen(address, every=None):
        notes = []
        streams.append(stream := LiveStream(address, every, notes.append))
        stream.start()
        return stream, notes

    yield listen
    for stream in streams:
        stream.close()


def numbers(frames):
    bits = (np.asarray(frame.picture)[8, 8::16, 1] > 127 for frame in frames)
    return [int(each @ 2 ** np.arange(9)) for each in bits]


def test_the_newest_frames_win_and_each_outage_is_told_once(listen):
    def frames(first):
        return lambda connection: camera.mjpeg(connection, numbered_frames(20, first))

    def hang_up(connection):
        pass

    with Camera(frames(0), hang_up, hang_up, frames(20)) as camera:
        stream, notes = listen(f"http://{camera.host}/video")
        wait_until(lambda: len(notes) == 3)
        assert (numbers(stream.take(0)), stream.dropped) == ([*range(32, 40)], 32)
    assert [note.split()[0] for note in notes] == ["Lost", f"http://{camera.host}", "Lost"]


def test_h264_may_be_joined_between_key_frames(listen, tmp_path):
    file = write_video(tmp_path / "a.ts", numbered_frames(60), options={"g": "10"})
    with Camera(lambda connection: connection.sendall(file.read_bytes()[188 * 7 :])) as camera:
        stream, notes = listen(f"tcp://{camera.host}")
        wait_until(lambda: notes)
        assert numbers(stream.take(0)) == [*range(52, 60)]


def test_frames_that_every_passes_over_are_not_counted_as_dropped(listen):
    with Camera(lambda connection: camera.mjpeg(connection, numbered_frames(20))) as camera:
        stream, notes = listen(f"http://{camera.host}", every=1e9)
        wait_until(lambda: notes)
        assert (numbers(stream.take(0)), stream.dropped) == ([0], 0)


def test_silence_is_a_loss(listen, monkeypatch):
    monkeypatch.setattr(live, "_SILENCE", 0.2)
    camera = Camera(lambda connection: camera.ended.wait())
    with camera, pytest.raises(FileError, match=r"no frame came for 0\.2 seconds"):
        listen(f"tcp://{camera.host}")[0].take(60)


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [(404, "page", "404"), (200, "page", "no video"), (200, "video", "a file, not a live stream")],
)
def test_what_is_no_stream_is_an_error(listen, tmp_path, status, body, cause):
    video = write_video(tmp_path / "a.mkv", numbered_frames(30)).read_bytes()
    body = video if body == "video" else b"<html>Log in</html>"

    def answer(connection):
        connection.recv(4096)
        connection.sendall(
            b"HTTP/1.0 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)
        )

    with Camera(answer) as camera, pytest.raises(FileError, match=cause) as error:
        listen(f"http://me:s3cret@{camera.host}/s3cret")[0].take(60)
    assert "s3cret" not in str(error.value)


def test_an_address_that_refuses_is_an_error(listen):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        name = f"rtsp://127.0.0.1:{own.getsockname()[1]}"
        with pytest.raises(FileError, match=f"cannot open {name}: Connection refused"):
            listen(f"{name}/a")[0].take(60)


def test_a_name_has_no_password():
    assert public_name("rtsp://me:s@cret@cam:554/pwd=s3cret?pwd=s3cret") == "rtsp://cam:554"
    for address in ("rtsp://me:1/s3cret@cam/", "rtsp://me:s3cret#@cam", "ftp://me:s3cret@cam"):
        with pytest.raises(InputError) as error:
            public_name(address)
        assert "s3cret" not in str(error.value)
    assert [*map(is_live, ("/dev/video0", "/dev/shm/in", "C://in"))] == [True, False, False]
