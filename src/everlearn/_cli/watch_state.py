"""The monitor behind `everlearn watch`: where it comes from, and its state across restarts."""

import hashlib
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn._cli import terminal
from everlearn._cli.answers import load_fitted
from everlearn._cli.inputs import Source, announce_backbone, decode_quietly, front_end_for
from everlearn._core.errors import ImageFileError, InputError
from everlearn._data.dataset import Dataset
from everlearn._data.decode import ImageSpec
from everlearn._data.video import Frame, one_frame_every
from everlearn._frontend.base import PixelFrontEnd
from everlearn._monitor.internals import front_end_of, labels_of, renew
from everlearn._monitor.monitor import Monitor
from everlearn._registry import load
from everlearn._storage import model_file
from everlearn._storage.stored import notes_of, save_locked, set_origin
from everlearn._workspace.workspace import SaveTimer

_REMEMBERED = 1_000_000  # images that are not watched twice

Stamps = NDArray[np.int64]


@dataclass(frozen=True)
class Origin:
    """What the command says is normal. All of it is optional once there is a state."""

    model: Path | None
    reference: Source | None
    backbone: str | None
    false_alarm_every: int | None
    every: float | None
    device: str | None

    def __post_init__(self) -> None:
        if self.model and self.reference:
            raise InputError("give --model or --reference, not both")
        if self.model and self.backbone:
            raise InputError("--backbone goes with --reference; a model has its own")
        if self.every is not None and not 0 < self.every < math.inf:
            raise InputError(f"--every must be above 0 seconds, not {self.every:g}")

    def new_monitor(self, rate: int | None = None) -> Monitor:
        rate = rate or self.false_alarm_every or 10_000
        if self.model:
            model = load_fitted(self.model, self.device)
            if model.method != "varigrow":
                raise InputError(
                    f"{self.model} is a {model.method} model, but --model takes a varigrow one; "
                    "give its training images as --reference instead"
                )
            front_end_for(model)  # refuses one that reads no images
            known: Monitor = model.monitor(false_alarm_every=rate)
            return known
        if self.reference is None:
            raise InputError("say what is normal, with --model FILE or --reference DATA")
        if self.backbone == "vectors":
            raise InputError("--backbone vectors reads no images; use a Monitor from Python")
        monitor = Monitor(self.backbone, false_alarm_every=rate, device=self.device or "auto")
        normal = open_frames(self.reference, self.every)
        announce_backbone(monitor.settings, normal.images)
        return monitor.fit(_readable(normal) if self.reference.skip_bad else normal)

    def name(self) -> dict[str, Any]:
        if self.model:
            header = model_file.read_header(self.model)
            return {"model": header["checksum"], "classes": header["classes"]}
        return {"reference": os.path.realpath(self.reference.data)} if self.reference else {}


def open_frames(source: Source, every: float | None) -> Dataset:
    return one_frame_every(every, source.open(labelled=False))


def _readable(dataset: Dataset) -> Dataset:
    if not isinstance(dataset.images, list):
        return dataset
    outcomes = decode_quietly(dataset.images, PixelFrontEnd(ImageSpec(8, 3)))
    for fault in (each for each in outcomes if isinstance(each, ImageFileError)):
        terminal.note(f"skipped: {fault}")
    return dataset.select(np.array([not isinstance(each, ImageFileError) for each in outcomes]))


class WatchState:
    """A monitor, saved as one with the record of the images that it has watched."""

    def __init__(self, path: Path | None, origin: Origin) -> None:
        self._path = path
        self.monitor = _resumed(path, origin) if path and path.exists() else origin.new_monitor()
        set_origin(self.monitor, origin.model or path)
        self.notes = notes_of(self.monitor)
        self.notes.update(origin.name())
        self.notes.setdefault("watched", np.zeros(0, np.int64))
        self.timer = SaveTimer()

    def classes(self) -> set[str]:
        """Those of the model, or the labels of the reference."""
        return {*map(str, (*self.notes.get("classes", ()), *labels_of(self.monitor)))}

    def stamped(self, images: list[Any], holder: str) -> tuple[Stamps, NDArray[np.bool_]]:
        """A number for each version of each image, and whether it has yet to be watched.

        A frame goes by its content, so that a video may grow. States before 0.5.0 know it by its
        file's version. What is neither file nor frame counts within `holder`.
        """
        version = cache(_version)

        def by_version(image: object) -> str:
            if isinstance(image, Path):
                return _version(image)
            whole = str(image.video.file) if isinstance(image, Frame) else holder
            return f"{version(Path(whole))} {str(image).removeprefix(whole)}"

        real = cache(os.path.realpath)
        names = [*map(by_version, images)]
        marked = (
            f"{real(str(image.video.file))} {image.mark}" if isinstance(image, Frame) else name
            for image, name in zip(images, names, strict=True)
        )
        stamps, watched = _stamps(marked), self.notes["watched"]
        return stamps, ~(np.isin(stamps, watched) | np.isin(_stamps(names), watched))

    def note_watched(self, stamps: Stamps) -> None:
        self.notes["watched"] = np.concatenate([self.notes["watched"], stamps])[-_REMEMBERED:]

    def save(self) -> None:
        if self._path:
            with self.timer.saving():
                save_locked(self.monitor, self._path)


def _stamps(names: Iterable[str]) -> Stamps:
    digests = (hashlib.blake2b(os.fsencode(name), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<i8")


def _version(file: Path) -> str:
    try:
        status = file.stat()
    except (OSError, ValueError):  # a data set's name, or a file that reading will report
        return str(file)
    return f"{os.path.realpath(file)} {status.st_size} {status.st_mtime_ns}"


def check_is_state(path: Path) -> None:
    if model_file.read_header(path)["method"] != "monitor":
        raise InputError(f"{path} is a model, not the state that watch --state writes")


def _resumed(path: Path, origin: Origin) -> Monitor:
    check_is_state(path)
    monitor: Monitor = load(path, device=origin.device)
    if front_end_of(monitor).spec is None:
        raise InputError(f'{path} has backbone="vectors" and reads no images; use it from Python')
    notes, settings, name = notes_of(monitor), monitor.settings, origin.name()
    differences = {
        "--false-alarm-every": origin.false_alarm_every
        not in (None, settings["false_alarm_every"]),
        "--reference": origin.reference and name["reference"] != notes.get("reference"),
        "--backbone": origin.backbone
        and Monitor(origin.backbone).settings["backbone"] != settings["backbone"],
        "--model": origin.model and "reference" in notes,
    }
    if origin.model and name["model"] != notes.get("model") and not any(differences.values()):
        fresh = origin.new_monitor(settings["false_alarm_every"])
        if _reads_alike(monitor, fresh):
            terminal.note(f"{origin.model} has changed; what it knows now is normal.")
            renew(monitor, fresh)
        else:
            differences["--model"] = True
    if flag := next((flag for flag, differs in differences.items() if differs), None):
        raise InputError(f"{path} was begun with another {flag}; choose another --state")
    return monitor


def _reads_alike(monitor: Monitor, other: Monitor) -> bool:
    first, second = (
        (end.spec, end.row_width, end.record(), each.settings["seed"])
        for each in (monitor, other)
        for end in [front_end_of(each)]
    )
    return first == second
