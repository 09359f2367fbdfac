"""Small video files for the tests."""

import pytest


def write_video(path, grey_frames, codec="libx264"):
    av = pytest.importorskip("av")
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=25)
        stream.height, stream.width = grey_frames.shape[1:]
        for frame in grey_frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="gray")))
        container.mux(stream.encode())
    return path
