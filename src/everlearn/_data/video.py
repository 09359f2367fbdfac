"""Video files as lists of frames, which are decoded only when they are read."""

import io
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from everlearn._core.errors import FileError, InputError, reason
from everlearn._core.extras import require
from everlearn._data.dataset import Dataset
from everlearn._data.pictures import Packed

_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm")
_KEPT_FRAMES = 16  # threads ask for frames a little out of order
_NEAR = 250  # frames that are quicker to decode than to seek past


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file()


def read_video(path: Path, every: float | None = None) -> Dataset:
    """Every frame, or the first of each `every` seconds."""
    if every is not None and not 0 < every < math.inf:
        raise InputError(f"the time between frames must be above 0 seconds, not {every:g}")
    video = _Video(path)
    numbers = np.arange(len(video.seconds))
    if every is not None:
        numbers = np.unique(np.floor(video.seconds / every + 1e-6), return_index=True)[1]
    return Dataset(images=[Frame(video, number) for number in numbers.tolist()])


class _Video:
    """One decoder that moves through the file, and seeks when a frame is not just ahead."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as container:
            stream = container.streams.video[0]
            packets = (packet for packet in container.demux(stream) if packet.size)
            stamps = [packet.pts for packet in packets if not packet.is_discard]
            if not stamps:
                raise ValueError("it holds no frame")
            # Without time stamps, frames can only be counted from the start.
            self._stamps = None if None in stamps else np.sort(stamps)
            self.seconds = (
                np.arange(len(stamps)) / float(stream.guessed_rate)
                if self._stamps is None
                else (self._stamps - self._stamps[0]) * float(stream.time_base)
            )
        self._lock = threading.Lock()
        self._frames: Iterator[tuple[int, Any]] = iter(())
        self._kept: dict[int, Any] = {}

    def picture(self, number: int) -> Image.Image:
        with self._lock:
            if number not in self._kept:
                self._advance_to(number)
            frame = self._kept[number]
            picture: Image.Image = frame.to_image()
        return picture.rotate(frame.rotation, expand=True)

    def _advance_to(self, number: int) -> None:
        last = max(self._kept, default=math.inf)
        if number < last or (number > last + _NEAR and self._stamps is not None):
            self._frames, self._kept = self._decode_from(number), {}
        for found, frame in self._frames:
            self._kept = dict([*self._kept.items(), (found, frame)][-_KEPT_FRAMES:])
            if found >= number:
                break
        if number not in self._kept:
            self._kept = {}
            raise ValueError("the frame is missing or damaged")

    def _decode_from(self, number: int) -> Iterator[tuple[int, Any]]:
        with self._opened() as container:
            stream, stamps = container.streams.video[0], self._stamps
            if stamps is not None and number > _NEAR:
                container.seek(int(stamps[number]), stream=stream)
            for count, frame in enumerate(container.decode(stream)):
                yield count if stamps is None else int(stamps.searchsorted(frame.pts)), frame

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        av = require("av", "video", "reading video")
        try:
            # A playlist in disguise must not make the decoder open other files or addresses.
            options = {"protocol_whitelist": "none"}
            with (
                self.path.open("rb") as file,
                av.open(file, container_options=options) as container,
            ):
                if not container.streams.video:
                    raise ValueError("it holds no video")
                yield container
        except (av.FFmpegError, OSError, ValueError) as error:
            raise FileError(f"cannot read video {self.path}: {reason(error)}") from None


@dataclass(frozen=True)
class Frame(Packed):
    """Named as a browser would play it: `clip.mp4#t=12.480`."""

    video: _Video
    number: int

    def __str__(self) -> str:
        return f"{self.video.path}#t={self.video.seconds[self.number]:.3f}"

    def read(self) -> bytes:
        file = io.BytesIO()
        self.video.picture(self.number).save(file, "PNG", compress_level=0)
        return file.getvalue()
