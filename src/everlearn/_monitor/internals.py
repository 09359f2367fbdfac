"""What Everlearn's other layers may do with a monitor beyond its public interface."""

from collections.abc import Collection, Sequence

import numpy as np

from everlearn._core.block import Block, State
from everlearn._core.events import event_from_json
from everlearn._core.seeds import generator
from everlearn._data.labels import Label
from everlearn._frontend.base import FrontEnd
from everlearn._frontend.choice import FrontEndSettings, new_front_end, saved_front_end
from everlearn._monitor.monitor import Monitor
from everlearn._monitor.normal import check_size
from everlearn._monitor.reference import MAX_ROWS
from everlearn._monitor.spots import Spots
from everlearn._monitor.watch import Watch


def monitor_for(
    settings: FrontEndSettings,
    front_end: FrontEnd,
    stored: Block | None,
    labels: Sequence[Label | None],
    false_alarm_every: int,
    spots: Spots | None,
) -> Monitor:
    """For a model with these settings and this front end, and the images that it `stored`."""
    shared = settings.model_dump(include=set(Monitor().settings))
    if settings.front_end == "pixels":
        shared["backbone"] = "patches"
    monitor = Monitor(false_alarm_every=false_alarm_every, **shared)
    if not front_end.row_width:  # a model of an earlier release has no patch features
        front_end = new_front_end(monitor._settings, front_end.spec, monitor._device)
    monitor._watch = Watch(
        front_end.giving_tokens(False), monitor._settings.false_alarm_every, settings.seed
    )
    if stored is not None:
        # A memory has no order in time, and its shares are not those of the traffic.
        rows = np.unique(stored.ids, return_index=True)[1]
        rows = generator(settings.seed, "reference").permutation(rows)
        rows = np.array([row for row in rows if labels[row] is not None][:MAX_ROWS], np.int64)
        check_size(len(rows), "this model stores", "teach it more, or fit a Monitor on more")
        monitor._watch.set_normal(stored[rows], [labels[row] for row in rows], shares_known=False)
        monitor._watch.set_spots(spots)
    return monitor


def reopened_monitor(
    header: State, state: State, device: str, front_end: FrontEnd | None = None
) -> Monitor:
    """The monitor that a file holds. A caller that has its `front_end` saves loading it again."""
    monitor = Monitor(**{**header["settings"], "device": device})
    monitor._notes = header["unfinished"] or {}
    if state:
        settings = monitor._settings
        if front_end is None or not front_end.row_width:
            front_end = saved_front_end(settings, header, state["front_end"], monitor._device)
        watch = Watch(front_end, settings.false_alarm_every, settings.seed)
        monitor._watch, monitor._accepted = watch.restored(state["watch"]), header["n_contexts"] - 1
        monitor._events = [event_from_json(fields) for fields in header["events"]]
    return monitor


def renew(
    monitor: Monitor, fresh: Monitor, *, erased: bool = False, image_ids: Collection[int] = ()
) -> None:
    """After a model has learned, give its `monitor` the reference of a `fresh` one of that model.

    The count of images, the cameras, the alarms, what was accepted and the arrivals all stay.
    If images were `erased`, nothing stays of those of the old reference, or of further arrivals
    with these `image_ids`, and the alarms lose their pictures and the names of classes.
    """
    with monitor._lock:
        watch, other = monitor._fitted(), fresh._fitted()
        if erased:
            watch.erase(image_ids)
        if other.normal:
            watch.adopt(other)
        elif erased:
            watch.warm_up_again()


def front_end_of(monitor: Monitor) -> FrontEnd:
    """`update` also takes the blocks that it reads."""
    return monitor._fitted().front_end


def alarms_of(monitor: Monitor) -> list[State]:
    """As in `describe`, without the work of finding groups."""
    return monitor._fitted().history.alarms


def cameras_of(monitor: Monitor) -> list[State]:
    """As in `describe`."""
    with monitor._lock:
        return [camera.describe() for camera in monitor._fitted().cameras.values()]


def statuses_of(monitor: Monitor) -> dict[int, str]:
    """By `sample`, for every alarm, where `describe` has only the latest."""
    with monitor._lock:
        return {event.sample: monitor._status(event) for event in monitor._events}


def held_by(monitor: Monitor) -> Block:
    """The arrivals that may yet join a group."""
    return monitor._fitted().arrivals.block


def labels_of(monitor: Monitor) -> set[Label]:
    """Those that its reference came with."""
    normal = monitor._fitted().normal
    return {label for label in normal.labels if label is not None} if normal else set()


def warming_up(monitor: Monitor) -> int:
    """How many more images it needs before it has a reference."""
    return monitor._fitted().warming_up
