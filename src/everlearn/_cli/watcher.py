"""One run of `everlearn watch`: images go to the monitor, and what it finds goes to the outputs."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from everlearn._cli import terminal
from everlearn._cli.group_folders import GroupFolders
from everlearn._cli.inputs import Source
from everlearn._cli.watch_alarms import alarm_records, print_alarm
from everlearn._cli.watch_decisions import take_decisions
from everlearn._cli.watch_frames import KeptFrames
from everlearn._cli.watch_state import WatchState
from everlearn._cli.watch_webhook import Announcer
from everlearn._core.block import Block, Indices
from everlearn._core.wording import counted
from everlearn._data.dataset import Dataset
from everlearn._data.live import LiveFrame
from everlearn._data.video import Frame
from everlearn._monitor.cameras import check_room
from everlearn._monitor.internals import cameras_of, front_end_of, held_by, warming_up
from everlearn._report.monitor import monitor_chapter
from everlearn._report.page import write_page
from everlearn._storage.stored import origin_of

_SECONDS_BETWEEN_PAGES = 30.0


@dataclass(frozen=True)
class Outputs:
    state: Path | None
    report: Path | None
    groups: Path | None
    webhook: str | None
    as_json: bool
    fail_on_drift: bool


class Watcher:
    """Give it images within `running`. `originals` are those that have no file, by name."""

    def __init__(
        self,
        source: Source,
        camera: str | None,
        state: WatchState,
        outputs: Outputs,
        originals: Mapping[str, Any],
    ) -> None:
        check_room([each["name"] for each in cameras_of(state.monitor)], [camera])
        self._name, self._camera, self._outputs = source.data, camera, outputs
        self.state, self._monitor = state, state.monitor
        self._front_end, self._frames = front_end_of(state.monitor), KeptFrames()
        self.alarms = self.watched = self._shown = 0
        self._next_page = 0.0
        self._folders = self._announcer = None
        if outputs.groups:
            assert self._front_end.spec
            self._folders = GroupFolders(
                outputs.groups,
                self._front_end.spec,
                state.notes,
                originals.get if originals else self._frames.get,
                origin_of(state.monitor),
            )
        if outputs.webhook:
            self._announcer = Announcer(outputs.webhook, outputs.state, state.notes, self._name)
        if left := warming_up(state.monitor):
            terminal.note(f"The model stores no images, so the next {left} are taken as normal.")

    @property
    def has_failed(self) -> bool:
        return self._outputs.fail_on_drift and self.alarms > 0

    @contextmanager
    def running(self, signals: list[int]) -> Iterator[None]:
        """The state is saved and the webhook is waited for, however the run ends."""
        with closing(self._frames), ExitStack() as stack:
            if announcer := self._announcer:
                stack.callback(lambda: announcer.close(in_haste=bool(signals)))
            try:
                yield
            finally:
                self.state.save()
            self._show()
            self._sum_up()

    def watch_stored(
        self, source: Source, dataset: Dataset, rows: Indices, stamps: Indices
    ) -> None:
        places, block = source.read(dataset.select(rows).images, self._front_end)
        rows = rows[places]
        times = [_time_of(dataset.images[row]) for row in rows]
        self._watch(block, source.names(rows, block), times, stamps[rows])

    def watch_live(self, frames: Sequence[LiveFrame]) -> None:
        if self._folders:
            self._frames.add(frames)
        block = self._front_end.read([frame.picture for frame in frames])
        self._watch(block, [frame.name for frame in frames], [frame.time for frame in frames])

    def keep_current(self) -> None:
        """For a run with no end to call often."""
        self._attend()
        if self.watched > self._shown and time.monotonic() >= self._next_page:
            self._show()

    def _watch(
        self, block: Block, names: list[str], times: list[float], stamps: Indices | None = None
    ) -> None:
        block = replace(block, sources=np.array(names, object))
        events = self._monitor.update(block, self._camera, times)
        if stamps is not None:
            self.state.note_watched(stamps)
        self.watched, self.alarms = self.watched + len(block), self.alarms + len(events)
        alarms = alarm_records(self._monitor, events)
        if self._announcer:  # before the save, after which they would not be raised again
            self._announcer.post_alarms(alarms)
        if alarms or self.state.timer.is_due():
            self.state.save()
        for alarm in alarms:
            print_alarm(alarm, self._outputs.as_json)
            self._next_page = 0.0
        self._attend()

    def _attend(self) -> None:
        if path := self._outputs.state:
            for line in take_decisions(path, self._monitor):
                terminal.note(line)
                self._shown, self._next_page = -1, 0.0
        if self._announcer:
            self._announcer.note_trouble()

    def _show(self) -> None:
        if self._announcer:
            self._announcer.post_groups(self._monitor.groups())
        if self._folders:
            for line in self._folders.write(self._monitor.groups()):
                self._tell(line)
            self._frames.keep_only(held_by(self._monitor).sources.tolist())
        if report := self._outputs.report:
            chapter = monitor_chapter(self._name, self._monitor.describe())
            write_page(report, [chapter], origin_of(self._monitor))
        self.state.save()
        self._shown, self._next_page = self.watched, time.monotonic() + _SECONDS_BETWEEN_PAGES

    def _sum_up(self) -> None:
        if left := warming_up(self._monitor):
            terminal.note(f"Nothing was checked: what is normal takes {left} more images to learn.")
            return
        found = counted(self.alarms, "change") if self.alarms else "no change"
        own = (each for each in cameras_of(self._monitor) if each["name"] == self._camera)
        lasts = " The stream is not back to normal." if any(x["changed"] for x in own) else ""
        self._tell(f"Watched {counted(self.watched, 'image')} and found {found}.{lasts}")
        if self._outputs.report:
            self._tell(f"Wrote {self._outputs.report}. Open it in a browser.")

    def _tell(self, line: str) -> None:
        (terminal.note if self._outputs.as_json else terminal.result)(line)


def _time_of(image: object) -> float:
    """When its file was last written, which a video was at its last frame. Else the present."""
    file, earlier = image, 0.0
    if isinstance(image, Frame):
        file, earlier = image.video.file, float(image.video.seconds[-1]) - image.seconds
    with suppress(OSError):  # it has been moved since it was read
        if isinstance(file, Path):
            return min(max(file.stat().st_mtime - earlier, 0.0), time.time())
    return time.time()
