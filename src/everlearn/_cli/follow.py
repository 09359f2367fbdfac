"""`everlearn learn DIR --follow`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from everlearn._cli import terminal
from everlearn._cli.autosave import Autosave, deferred_signals
from everlearn._cli.choices import ModelRequest, working_size
from everlearn._cli.inputs import Source, decode_quietly, match_labels, shape_of
from everlearn._cli.job import IMAGES_PER_CALL
from everlearn._cli.learn import print_events, print_saved
from everlearn._core.errors import FileError, ImageFileError, InputError
from everlearn._core.seeds import generator
from everlearn._data.arrivals import Arrival, Arrivals
from everlearn._data.decode import ImageSpec
from everlearn._data.labels import Label
from everlearn._learner.base import Learner
from everlearn._learner.classifier import Classifier
from everlearn._learner.internals import front_end_of
from everlearn._workspace import lock

_SECONDS_BETWEEN_LOOKS = 1.0
_REST_PER_LOOK = 4  # a large folder is looked at less often, so that waiting stays cheap


def run_follow(
    source: Source,
    path: Path,
    choices: ModelRequest,
    epochs: int,
    shuffle: bool | None,
    as_json: bool,
) -> None:
    root = Path(source.data)
    if not root.is_dir():
        raise InputError(f"--follow needs a folder, which {root} is not")
    if epochs != 1:
        raise InputError("--follow learns each file once, so it takes no --epochs")
    with lock.exclusive(path), deferred_signals() as signals:
        model, autosave = choices.saved_or_named(path), Autosave(path)
        if model is None:
            choices.check_for_defaults()
        arrivals = Arrivals(root, autosave.unfinished.get("followed"))
        arrivals.look()  # a folder that cannot be read is an error now, and only a note later
        terminal.note(f"Following {root}. Ctrl-C saves and stops.")
        follower = None
        for settled in _looks(arrivals, signals):
            if follower is None and settled:
                if model is None:
                    labelled = any(new.label for new in settled)
                    model = choices.default(labelled=labelled, images=[n.file for n in settled])
                follower = _Follower(model, arrivals, autosave, shuffle, as_json)
            if follower is not None:
                follower.learn(settled, signals)
        if follower is not None:
            follower.save()
        if follower is not None and follower.learned:
            print_saved(follower.model, path, follower.learned, as_json)
        else:
            terminal.note("Stopped. No new image had arrived.")


def _looks(arrivals: Arrivals, signals: list[int]) -> Iterator[list[Arrival]]:
    """What is new at each look, until a signal comes."""
    next_look, trouble = time.monotonic() + _SECONDS_BETWEEN_LOOKS, ""
    while _rest(next_look, signals):
        started = time.monotonic()
        try:
            settled, trouble = arrivals.look(), ""
        except FileError as error:  # a drive that is away, or a folder removed during the look
            if str(error) != trouble:
                terminal.note(f"waiting: {error}")
            settled, trouble = [], str(error)
        ended = time.monotonic()
        next_look = ended + max(_SECONDS_BETWEEN_LOOKS, _REST_PER_LOOK * (ended - started))
        yield settled


def _rest(until: float, signals: list[int]) -> bool:
    """False if a signal has come."""
    while not signals and (left := until - time.monotonic()) > 0:
        time.sleep(min(left, 0.05))
    return not signals


class _Follower:
    """Saves the model and the record of its files as one, so that they always agree.

    It never flushes: images that wait for a full batch are saved too, and a stop changes nothing.
    """

    def __init__(
        self,
        model: Learner[Any],
        arrivals: Arrivals,
        autosave: Autosave,
        shuffle: bool | None,
        as_json: bool,
    ) -> None:
        self.model, self.learned = model, 0
        self._arrivals, self._autosave = arrivals, autosave
        self._shuffle, self._as_json = shuffle, as_json
        self._unsaved = False

    def learn(self, settled: list[Arrival], signals: list[int]) -> None:
        side, channels = working_size(self.model)
        # Files that are yet to come may be in colour, whatever the first ones are.
        shape = shape_of([arrival.file for arrival in settled], side, channels or 3)
        shape = front_end_of(self.model, shape).spec or shape
        ordered = self._in_order(settled)
        for start in range(0, len(ordered), IMAGES_PER_CALL):
            if signals:
                return
            known_events = len(self.model.events_)
            self._offer(ordered[start : start + IMAGES_PER_CALL], shape)
            changed = len(self.model.events_) > known_events
            if changed or self._autosave.is_due() or not self._autosave.path.exists():
                self.save()
            print_events(self.model, known_events, self._as_json)
        if self._autosave.is_due():
            self.save()

    def save(self) -> None:
        if self._unsaved:
            self._autosave.save(self.model, followed=self._arrivals.ledger())
            self._unsaved = False

    def _in_order(self, settled: list[Arrival]) -> list[Arrival]:
        in_classes = bool(settled) and all(arrival.label for arrival in settled)
        if in_classes if self._shuffle is None else self._shuffle:
            rng = generator(self.model.settings["seed"], "arrivals", self.model.n_seen_)
            return [settled[place] for place in rng.permutation(len(settled))]
        return sorted(settled, key=lambda arrival: arrival.modified) if in_classes else settled

    def _offer(self, part: list[Arrival], shape: ImageSpec) -> None:
        images, labels = [], []
        classes = self.model.classes_.tolist() if isinstance(self.model, Classifier) else None
        outcomes = decode_quietly([arrival.file for arrival in part], shape)
        for arrival, outcome in zip(part, outcomes, strict=True):
            try:
                label = None if classes is None else _label(arrival, classes)
                if isinstance(outcome, ImageFileError):
                    raise outcome
            except InputError as error:
                terminal.note(f"skipped until it changes: {error}")
                self._arrivals.set_aside(arrival)
                continue
            self._unsaved = True
            if self._arrivals.take(arrival, outcome):
                images.append(outcome)
                labels.append(label)
        if images:
            self.model.partial_fit(np.stack(images), None if classes is None else labels)
            self.learned += len(images)


def _label(arrival: Arrival, classes: list[Label]) -> Label:
    if arrival.label is None:
        raise InputError(f"{arrival.file} is in no class folder")
    (label,) = match_labels([arrival.label], classes)
    if classes and type(label) is not type(classes[0]):
        raise InputError(f"the model's classes are numbers, but {arrival.file} has {label!r}")
    return label
