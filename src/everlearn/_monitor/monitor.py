"""Noticing change in a stream of unlabelled images."""

import threading
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from itertools import chain
from numbers import Integral
from pathlib import Path
from time import time as now
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from everlearn._core.block import Block, State
from everlearn._core.devices import check_device
from everlearn._core.errors import InputError, NotFittedError
from everlearn._core.events import Event
from everlearn._core.files import PathLike
from everlearn._core.lock import unless_in_use
from everlearn._core.wording import counted
from everlearn._data.images import ImagesLike
from everlearn._data.labels import LabelsLike
from everlearn._frontend.choice import FrontEndSettings
from everlearn._frontend.patches import PatchDictionary
from everlearn._local.gauge import NO_MAPS
from everlearn._monitor.cameras import check_room, read_cameras, read_times
from everlearn._monitor.groups import Group
from everlearn._monitor.history import ACCEPTED, CLOSED, OPEN
from everlearn._monitor.normal import cells_by_label, check_size, check_varied, read_sample
from everlearn._monitor.spots import Spots
from everlearn._monitor.watch import Watch
from everlearn._storage import model_file


class MonitorSettings(FrontEndSettings):
    DICTIONARY = PatchDictionary
    FOR_SMALL_IMAGES = "patches"

    backbone: str = "auto"
    false_alarm_every: int = Field(default=10_000, ge=100, le=10**12)

    @property
    def sees_detail(self) -> bool:
        return self.pretrained


_LEARNERS_ONLY = {"preset", "batch_size", "check_every", "learning_rate"}


class Monitor:
    """Tells when a stream of images stops being like a reference, how, and in which images.

    How the stream is cut into calls does not matter. Threads may share a monitor.

    Args:
        backbone: A pretrained model's name or folder; `"patches"`, which needs no download; or
            `"vectors"` for your own features. By default `facebook/dinov2-small` for photographs,
            else `"patches"`.
        false_alarm_every: The least mean number of images between alarms while nothing changes,
            for all cameras together.
        seed: Fixes all randomness.
        **settings: The front end's: `image_size`, `channels`, `speed` and `device`.
    """

    def __init__(
        self,
        backbone: PathLike | None = None,
        *,
        false_alarm_every: int = 10_000,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        if idle := sorted(_LEARNERS_ONLY & settings.keys()):
            raise InputError(f"a Monitor does not train, so it has no setting {idle[0]!r}")
        own: State = {"false_alarm_every": false_alarm_every, "seed": seed}
        own |= {} if backbone is None else {"backbone": backbone}
        self._settings = MonitorSettings.resolve({**own, **settings})
        if self._settings.front_end == "pixels":
            raise InputError(
                f"backbone={backbone!r} has no features until it is trained; give a pretrained "
                'model, "patches" or "vectors"'
            )
        self._device = check_device(self._settings.device)
        self._lock = threading.RLock()
        self._watch: Watch | None = None
        self._events: list[Event] = []
        self._accepted = 0
        self._notes: State = {}
        self._origin: Path | None = None

    def __repr__(self) -> str:
        backbone, rate = self._settings.backbone, self._settings.false_alarm_every
        return f"Monitor({backbone!r}, false_alarm_every={rate})"

    def __getstate__(self) -> State:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: State) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @property
    def settings(self) -> dict[str, Any]:
        """A copy of every setting."""
        return self._settings.model_dump(exclude=_LEARNERS_ONLY)

    @property
    def n_seen_(self) -> int:
        """Images given to `update` so far."""
        return self._watch.n_seen if self._watch else 0

    @property
    def events_(self) -> list[Event]:
        """The alarms so far, oldest first."""
        return list(self._events)

    @property
    def changed_(self) -> bool:
        """Whether, for any camera, the change behind its last alarm still lasts."""
        return self._watch is not None and self._watch.changed

    def fit(self, images: ImagesLike, labels: LabelsLike = None) -> Self:
        """Take `images` as normal, and start afresh.

        Args:
            images: At least 50, with frames of video in their order. Of more than 2,048, only a
                random 2,048 are read.
            labels: Optional. They name the known class that an alarm or a group is nearest to.
        """
        settings, front_end, block, names = read_sample(
            self._settings, self._device, images, labels
        )
        check_size(len(block), "the reference has", "give more")
        check_varied(block)
        watch = Watch(front_end, settings.false_alarm_every, settings.seed)
        watch.set_normal(block, names, shares_known=True)
        watch.set_spots(Spots.fit(block, cells_by_label(names)))
        with self._lock:
            self._settings, self._watch, self._events, self._accepted = settings, watch, [], 0
        return self

    def update(
        self,
        images: ImagesLike,
        camera: str | Sequence[str | None] | None = None,
        time: float | Sequence[float] | None = None,
    ) -> list[Event]:
        """Examine the next images of the stream, and return the alarms that they raised.

        Args:
            camera: A name, or one for each image. Each of up to 256 cameras has its own test.
            time: In seconds since the epoch, one or one for each image. By default, now.
        """
        watch, names, times = self._fitted(), read_cameras(camera), read_times(time)
        with self._lock:
            check_room(watch.cameras, names if isinstance(names, list) else [names])
        blocks: Iterable[Block] = watch.front_end.read_parts(images)
        for noun, given in (("camera", names), ("time", times)):
            if isinstance(given, list):
                blocks = list(blocks)  # so that a call is refused as a whole
                if (count := sum(map(len, blocks))) != len(given):
                    raise InputError(
                        f"got {counted(count, 'image')} but {counted(len(given), noun)}"
                    )
        events, done = [], 0
        for block in blocks:
            rows = slice(done, done := done + len(block))
            own_times = _for_each(now() if times is None else times, rows)
            events += self._take(block, _for_each(names, rows), own_times)
        return events

    def novelty_map(self, images: ImagesLike) -> NDArray[np.float32]:
        """(N, rows, columns) over each whole, upright image. Normal images seldom pass 1."""
        watch = self._fitted()
        if not (spots := watch.spots):
            raise InputError(NO_MAPS)
        blocks = chain([watch.front_end.nothing()], watch.front_end.read_parts(images))
        maps = [spots.gauge.examine(block.tokens).maps for block in blocks]
        return np.concatenate(maps).reshape(-1, *watch.front_end.grid)

    def groups(self) -> list[Group]:
        """The new kinds of image among the latest few thousand arrivals, the largest first."""
        with self._lock:
            return self._fitted().groups()

    def dismiss(self, image_ids: Collection[int]) -> Self:
        """Leave the arrivals with these `Group.image_ids` out of every group."""
        with self._lock:
            self._fitted().dismiss(image_ids)
        return self

    def accept(self, alarm: Event | int | None = None) -> Self:
        """Take what an alarm's camera has shown since its start as normal for that camera.

        What was normal before stays so. `alarm` is an open one, or its `sample`. With none, all
        that has arrived joins the reference, for every camera, and that cannot be undone.
        """
        with self._lock:
            watch = self._fitted()
            if alarm is not None:
                event = self._alarm(alarm, OPEN)
                later = (
                    e for e in self._events if e.camera == event.camera and e.sample > event.sample
                )
                watch.accept(event, next((max(e.start, event.sample) for e in later), watch.n_seen))
            elif watch.normal is None:
                check_size(len(watch.arrivals), "the monitor has had", "call update first")
                check_varied(watch.arrivals.block)
                watch.end_warm_up()
            elif len(watch.arrivals):
                watch.accept_all()
                self._accepted += 1
        return self

    def close(self, alarm: Event | int) -> Self:
        """Say that the cause of an open alarm was mended. If it was not, a new alarm will come."""
        with self._lock:
            self._fitted().close(self._alarm(alarm, OPEN))
        return self

    def reopen(self, alarm: Event | int) -> Self:
        """Undo `accept` or `close` of this alarm."""
        with self._lock:
            self._fitted().reopen(self._alarm(alarm, ACCEPTED, CLOSED))
        return self

    def describe(self) -> dict[str, Any]:
        """The cameras, the alarms with their pictures, the groups and the evidence."""
        with self._lock:
            watch = self._fitted()
            return {
                "settings": self.settings,
                "n_seen": watch.n_seen,
                "reference_size": len(watch.normal.block) if watch.normal else 0,
                "warming_up": watch.warming_up,
                "changed": watch.changed,
                "has_pictures": watch.front_end.spec is not None,
                "events": [asdict(event) for event in self._events],
                "cameras": [camera.describe() for camera in watch.cameras.values()],
                "alarms": watch.history.alarms,
                "groups": [asdict(group) for group in watch.groups()],
                "evidence": watch.history.evidence(),
            }

    def save(self, path: PathLike) -> None:
        """Write everything needed to go on into one file, which `everlearn.load` opens."""
        with self._lock, unless_in_use(path):
            self._write(path)

    def _write(self, path: PathLike) -> None:
        with self._lock:
            watch, state = self._watch, {}
            front_end = watch and watch.front_end
            header = {
                "method": "monitor",
                "classes": [],
                "n_seen": self.n_seen_,
                "n_contexts": self._accepted + (watch is not None),
                "parameters": 0,
                "image_shape": front_end and front_end.spec and front_end.spec.shape,
                "events": [asdict(event) for event in self._events],
                "settings": self.settings,
                "unfinished": self._notes or None,
            }
            if watch:
                header |= watch.front_end.record()
                state = {"front_end": watch.front_end.state(), "watch": watch.state()}
            model_file.write(path, header, state, self._origin)

    def _take(self, block: Block, names: list[str | None], times: list[float]) -> list[Event]:
        with self._lock:
            first = self.n_seen_ + 1
            events = [
                Event(
                    kind="drift",
                    sample=finding.sample,
                    start=finding.start,
                    context=self._accepted,
                    causes=(finding.cause,),
                    score=finding.score,
                    threshold=float(self._settings.false_alarm_every),
                    camera=names[finding.sample - first],
                    time=times[finding.sample - first],
                )
                for finding in self._fitted().take(block, names, times)
            ]
            self._events += events
        return events

    def _alarm(self, alarm: object, *statuses: str) -> Event:
        sample = alarm.sample if isinstance(alarm, Event) else alarm
        if isinstance(sample, bool) or not isinstance(sample, Integral):
            raise InputError(f"an alarm is given as an Event or as its sample, not {alarm!r:.60}")
        event = next((event for event in self._events if event.sample == sample), None)
        if event is None or (isinstance(alarm, Event) and alarm != event):
            raise InputError(f"this monitor has no such alarm at sample {sample}")
        if (status := self._status(event)) not in statuses:
            advice = "" if status == OPEN else "; reopen it first"
            raise InputError(f"the alarm at sample {sample} is already {status}{advice}")
        return event

    def _status(self, alarm: Event) -> str:
        return self._fitted().history.statuses.get(alarm.sample, OPEN)

    def _fitted(self) -> Watch:
        if self._watch is None:
            raise NotFittedError("this Monitor has no reference; call fit with normal images")
        return self._watch


def _for_each(given: Any, rows: slice) -> list[Any]:
    return given[rows] if isinstance(given, list) else [given] * (rows.stop - rows.start)
