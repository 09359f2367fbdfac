"""`everlearn watch`: its checks, and the three ways in which images come."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from everlearn._cli import terminal
from everlearn._cli.answers import check_page_name
from everlearn._cli.inputs import Source
from everlearn._cli.looks import looks
from everlearn._cli.signals import deferred_signals
from everlearn._cli.watch_order import watching_order
from everlearn._cli.watch_state import Origin, WatchState, open_frames
from everlearn._cli.watcher import Outputs, Watcher
from everlearn._core.errors import InputError
from everlearn._core.lock import exclusive
from everlearn._core.seeds import generator
from everlearn._core.wording import counted
from everlearn._data.arrivals import Arrivals
from everlearn._data.dataset import Dataset
from everlearn._data.live import LiveStream, is_live
from everlearn._data.video import Frame, Lost, one_frame_every
from everlearn._monitor.cameras import check_camera
from everlearn._notify.webhook import check_url

DRIFT_STATUS = 3
_IMAGES_PER_CALL = 64
_SECONDS_BETWEEN_LOOKS = 0.1  # for a signal, while a stream is silent


def run_watch(
    source: Source,
    camera: str | None,
    origin: Origin,
    outputs: Outputs,
    follow: bool,
    shuffle: bool | None,
) -> None:
    camera = None if camera is None else check_camera(camera)
    stream = LiveStream(source.data, origin.every, terminal.note) if is_live(source.data) else None
    if stream:
        source = replace(source, data=stream.name)  # the address may hold a password
        if follow or shuffle:
            raise InputError(f"--follow and --shuffle are for files, and {stream.name} is live")
    _check(source, origin, outputs, follow)
    is_endless = follow or stream is not None
    dataset = Dataset(images=[]) if is_endless else open_frames(source, origin.every)
    has_video = is_endless or any(isinstance(image, Frame | Lost) for image in dataset.images)
    if origin.every is not None and not has_video and not origin.reference:
        raise InputError(f"--every is for a video file, and {source.data} holds none")
    with ExitStack() as stack:
        if outputs.state:
            stack.enter_context(exclusive(outputs.state))
        state = WatchState(outputs.state, origin)
        watcher = Watcher(source, camera, state, outputs, _packed_originals(source, dataset))
        with deferred_signals() as signals, watcher.running(signals):
            if stream:
                _listen(watcher, stream, signals)
            elif follow:
                _follow(watcher, replace(source, skip_bad=True), origin.every, signals)
            else:
                _go_through(watcher, source, dataset, shuffle, signals)
    if outputs.fail_on_drift and watcher.alarms:
        raise SystemExit(DRIFT_STATUS)
    if signals and not is_endless:
        raise SystemExit(128 + signals[0])


def _check(source: Source, origin: Origin, outputs: Outputs, follow: bool) -> None:
    data = [Path(each.data) for each in (source, origin.reference) if each]
    if origin.reference and is_live(origin.reference.data):
        raise InputError("--reference cannot be live; record a video of what is normal")
    if outputs.webhook is not None:
        check_url(outputs.webhook)
    if follow and not data[0].is_dir():
        raise InputError(f"--follow needs a folder, which {data[0]} is not")
    if outputs.report:
        check_page_name(outputs.report, "--report")
        if outputs.report.resolve() in [
            each.resolve() for each in (*data, origin.model, outputs.state) if each
        ]:
            raise InputError(f"--report would overwrite the input {outputs.report}")
    for folder in data:
        if outputs.groups and outputs.groups.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"--groups must be outside {folder}, or the copies would be read too")


def _go_through(
    watcher: Watcher, source: Source, dataset: Dataset, shuffle: bool | None, signals: list[int]
) -> None:
    images, state = dataset.images, watcher.state
    if not isinstance(images, list):
        images = [f"{source.split} {row}" for row in range(len(images))]
    stamps, is_new = state.stamped(images, source.data)
    rng = generator(state.monitor.settings["seed"], "watch")
    rows = watching_order(dataset, shuffle, state.classes(), rng)
    rows = rows[is_new[rows]]
    if seen := len(images) - len(rows):
        terminal.note(f"Passing over {counted(seen, 'image')} that the state has seen.")
    with terminal.progress("Watching", len(rows)) as advance:
        for start in range(0, len(rows), _IMAGES_PER_CALL):
            if signals:
                return
            part = rows[start : start + _IMAGES_PER_CALL]
            watcher.watch_stored(source, dataset, part, stamps)
            advance(len(part))
    if len(rows) and not seen and not watcher.watched:
        raise InputError(f"no image in {source.data} can be read")


def _follow(watcher: Watcher, source: Source, every: float | None, signals: list[int]) -> None:
    arrivals = Arrivals(root := Path(source.data), None)
    arrivals.look()  # a folder that cannot be read is an error now, and only a note later
    terminal.note(f"Following {root}. Ctrl-C stops.")
    for settled in looks(arrivals, signals):
        for arrival in settled:
            arrivals.set_aside(arrival)  # which, unlike taking it, is forgotten once it is gone
        files = [arrival.file for arrival in sorted(settled, key=lambda each: each.modified)]
        dataset = one_frame_every(every, Dataset(images=files))
        stamps, is_new = watcher.state.stamped([*dataset.images], source.data)
        rows = np.flatnonzero(is_new)
        for start in range(0, len(rows), _IMAGES_PER_CALL):
            watcher.watch_stored(source, dataset, rows[start : start + _IMAGES_PER_CALL], stamps)
            if signals or watcher.has_failed:
                return
        watcher.keep_current()


def _listen(watcher: Watcher, stream: LiveStream, signals: list[int]) -> None:
    terminal.note(f"Watching {stream.name}. Ctrl-C stops.")
    stream.start()
    with closing(stream):
        while not (signals or watcher.has_failed or terminal.is_unread()):
            if frames := stream.take(_SECONDS_BETWEEN_LOOKS):
                watcher.watch_live(frames)
            watcher.keep_current()
    terminal.note(f"Dropped {counted(stream.dropped, 'frame')} to keep up.")


def _packed_originals(source: Source, dataset: Dataset) -> dict[str, Any]:
    """By name, the images that have no file of their own."""
    if isinstance(dataset.images, list):
        return {str(image): image for image in dataset.images if not isinstance(image, Path)}
    return {f"{source.data}#{row}": image for row, image in enumerate(dataset.images)}
