"""A camera or a stream. It is read on a thread of its own, so that no frame waits for long."""

import math
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from PIL import Image

from everlearn._core.errors import FileError, InputError, reason
from everlearn._core.extras import require
from everlearn._data.limits import MAX_IMAGE_PIXELS
from everlearn._data.video_look import as_shown, display_matrix

_LIVE = re.compile(r"[a-z][a-z0-9+]+://|/dev/(video\d|v4l/)", re.IGNORECASE)
_SCHEMES = ("rtsp", "rtsps", "http", "https", "tcp", "udp")
_OPTIONS = {
    "protocol_whitelist": "http,https,httpproxy,tls,tcp,udp,rtp,crypto",  # so never a local file
    "rtsp_flags": "prefer_tcp",
    "overrun_nonfatal": "1",
    "analyzeduration": "500000",  # microseconds; the default holds back the first 5 seconds
    "fpsprobesize": "0",
}
_SILENCE = 10.0  # seconds without a frame, after which the stream counts as lost
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0
_MOST_WAITING = 8  # frames; a network delivers them in bursts
_STAMP = "%Y%m%dT%H%M%S.%fZ"

Show = Callable[[], Image.Image]
"""A decoded frame, whose picture is made only if it is not dropped."""


def is_live(data: str) -> bool:
    return bool(_LIVE.match(data))


def public_name(address: str) -> str:
    """Its scheme, host and port. Cameras take passwords in all the other parts."""
    if address.startswith("/"):
        return address
    try:
        parts = urlsplit(address)
        is_sound = parts.hostname and parts.port != 0 and "@" not in "".join(parts[2:])
    except ValueError:
        is_sound = False
    if not address.startswith(tuple(f"{scheme}://" for scheme in _SCHEMES)):
        raise InputError(f"a stream's address must start with one of {'://, '.join(_SCHEMES)}://")
    if not is_sound:
        raise InputError(
            "the stream's address has no valid host or port; in a password or a path, "
            "write @ as %40, and in a password also / as %2F, ? as %3F and # as %23"
        )
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


@dataclass(frozen=True)
class LiveFrame:
    name: str
    time: float
    picture: Image.Image


class LiveStream:
    """Reads from `start` to `close`, and connects again whenever the stream is lost.

    Args:
        every: Take one frame in each span of this many seconds.
        tell: Is given a sentence when the stream is lost, and when it is back.

    Attributes:
        dropped: The frames that newer ones pushed out before they were taken.
    """

    def __init__(self, address: str, every: float | None, tell: Callable[[str], None]) -> None:
        self.name, self.dropped = public_name(address), 0
        self._av = require("av", "video", "reading a camera or a stream")
        self._address, self._every, self._tell = address, every, tell
        self._waiting: deque[tuple[float, Show]] = deque(maxlen=_MOST_WAITING)
        self._change, self._closed = threading.Condition(), threading.Event()
        self._has_begun, self._span = False, -math.inf
        self._error: Exception | None = None
        # A daemon, since FFmpeg cannot be called back from its wait for a silent stream.
        self._thread = threading.Thread(target=self._run, name="live", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def take(self, timeout: float) -> list[LiveFrame]:
        """The frames that wait, oldest first. A stream that never gave one is an error."""
        with self._change:
            self._change.wait_for(lambda: self._waiting or self._error, timeout)
            if self._error:
                raise self._error
            taken = [*self._waiting]
            self._waiting.clear()
        return [
            LiveFrame(f"{self.name}#{datetime.fromtimestamp(when, UTC):{_STAMP}}", when, show())
            for when, show in taken
        ]

    def close(self) -> None:
        self._closed.set()
        self._thread.join(0.5)

    def _run(self) -> None:
        try:
            self._stay_connected()
        except Exception as error:  # for the thread that takes the frames
            with self._change:
                self._error = error
                self._change.notify()

    def _stay_connected(self) -> None:
        pause = 0.0  # which it is unless the stream is lost
        while not self._closed.wait(pause):
            try:
                with closing(self._frames()) as frames:
                    for number, show in enumerate(frames):
                        self._put(show)
                        if pause and number:  # one frame is no stream yet
                            pause = 0.0
                            self._tell(f"{self.name} is back.")
                cause = "it ended" if self._has_begun else "it gave no frame"
            except (self._av.FFmpegError, OSError, ValueError) as error:
                cause = self._in_words(error)
            if self._closed.is_set():
                return
            if not self._has_begun:
                raise FileError(f"cannot open {self.name}: {cause}")
            if not pause:
                self._tell(f"Lost {self.name}: {cause}. Trying again until it is back.")
            pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)

    def _frames(self) -> Generator[Show, None, None]:
        """Those of one connection."""
        is_device = self._address.startswith("/")
        with self._av.open(
            self._address,
            format="v4l2" if is_device else None,
            container_options=_OPTIONS,
            timeout=_SILENCE,
            metadata_errors="replace",
        ) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise ValueError("it holds no video that PyAV can decode")
            if container.duration and container.size > 0:
                raise ValueError("it is a file, not a live stream; download it, and watch that")
            stream.codec_context.options = {"max_pixels": str(MAX_IMAGE_PIXELS)}
            aspect, heard = float(stream.sample_aspect_ratio or 1), time.monotonic()
            matrix = None
            for packet in container.demux():
                if self._closed.is_set():
                    return
                decoded: list[Any] = []
                # A stream is joined between key frames, and loses packets.
                with suppress(self._av.InvalidDataError):
                    decoded = packet.decode() if packet.stream_index == stream.index else []
                for frame in (each for each in decoded if not each.is_corrupt):
                    matrix = matrix or display_matrix(frame)
                    yield partial(as_shown, frame, aspect, matrix)
                    heard = time.monotonic()
                if time.monotonic() - heard > _SILENCE:  # though sound or damage may still come
                    raise TimeoutError

    def _put(self, show: Show) -> None:
        self._has_begun = True
        if self._every:
            if (span := time.monotonic() // self._every) == self._span:
                return
            self._span = span
        with self._change:
            self.dropped += len(self._waiting) == self._waiting.maxlen
            self._waiting.append((time.time(), show))
            self._change.notify()

    def _in_words(self, error: Exception) -> str:
        """Never `str` of PyAV's errors, which holds the whole address."""
        if isinstance(error, self._av.ExitError | TimeoutError):
            return f"no frame came for {_SILENCE:g} seconds"
        if isinstance(error, self._av.InvalidDataError | self._av.EOFError):
            return "what it sent is cut short, or no video"
        return reason(error)
