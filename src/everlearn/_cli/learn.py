"""`everlearn learn`."""

import atexit
import gc
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from everlearn._cli import terminal
from everlearn._cli.checkpoints import Checkpoints, deferred_signals
from everlearn._cli.choices import Choices, working_size
from everlearn._cli.inputs import Source, match_labels, shape_of
from everlearn._cli.job import Job, checked_job
from everlearn._cli.summary import describe
from everlearn._core.errors import InputError
from everlearn._data.dataset import Dataset
from everlearn._learners.base import Learner
from everlearn._learners.classifier import Classifier
from everlearn._storage import lock

_FEW_IMAGES = 2000


def run_learn(
    source: Source, path: Path, choices: Choices, epochs: int, shuffle: bool | None, as_json: bool
) -> None:
    # A kill between the last save and the exit makes a finished job look stopped. Most of that
    # time goes on collecting torch's objects, which this skips.
    atexit.register(gc.freeze)
    with lock.exclusive(path):
        model = choices.saved_or_named(path)
        dataset = source.open(labelled=model is None or isinstance(model, Classifier))
        if model is None:
            model = choices.default(labelled=dataset.labels is not None)
        dataset = _with_labels_for(model, dataset, source)
        shape = shape_of(dataset.images, *working_size(model))
        shuffle = not dataset.ordered if shuffle is None else shuffle
        with (
            checked_job(source, dataset, shape, epochs, shuffle, path.resolve().parent) as job,
            deferred_signals() as signals,
        ):
            checkpoints, known_events = Checkpoints(path), len(model.events_)
            stopped_at = _train(model, job, checkpoints, signals)
            print_events(model, known_events, as_json)
            if stopped_at is not None:
                terminal.note(
                    f"Stopped and saved at image {stopped_at:,}. The same command goes on."
                )
                raise SystemExit(128 + signals[0])
            print_saved(model, path, len(job.rows), as_json)
    if model.n_seen_ < _FEW_IMAGES:
        terminal.note("That is little training for a network; more --epochs will help.")


def _train(
    model: Learner[Any], job: Job, checkpoints: Checkpoints, signals: list[int]
) -> int | None:
    """Learn what is left of `job`. Returns how far it got, if a signal stopped it."""
    done = _already_done(job, checkpoints)
    with terminal.progress("Learning", len(job), done) as advance:
        for part in job.parts(model.settings["seed"], done):
            model.partial_fit(part.images, part.labels)
            done += len(part)
            advance(len(part))
            stopping = bool(signals)
            if stopping or checkpoints.is_due():
                checkpoints.save(model, fingerprint=job.fingerprint, done=done)
            if stopping:
                return done
    checkpoints.save(model.flush(), fingerprint=None, done=None)
    return None


def _already_done(job: Job, checkpoints: Checkpoints) -> int:
    fingerprint, done = (checkpoints.unfinished.get(name) for name in ("fingerprint", "done"))
    if fingerprint == job.fingerprint and isinstance(done, int):
        terminal.note(f"Going on from image {done:,}, where the same command was stopped.")
        return done
    if fingerprint is not None:
        terminal.note("An earlier command was stopped part-way; what it learned is kept.")
    return 0


def _with_labels_for(model: Learner[Any], dataset: Dataset, source: Source) -> Dataset:
    if not isinstance(model, Classifier):
        return replace(dataset, labels=None)
    if dataset.labels is None:
        raise InputError(
            f"{source.data} has no labels, which {model._METHOD} needs; "
            "put the images in one folder for each class"
        )
    classes = model.classes_.tolist()
    labels = match_labels(dataset.labels.tolist(), classes)
    if classes and (odd := [x for x in labels if type(x) is not type(classes[0])]):
        raise InputError(f"the model's classes are numbers, but {source.data} has {odd[0]!r}")
    return replace(dataset, labels=np.array(labels))


def print_events(model: Learner[Any], known: int, as_json: bool) -> None:
    """Those after the first `known`."""
    for event in map(asdict, model.events_[known:]):
        if as_json:
            terminal.result_json_line(event)
        else:
            terminal.result(f"Change {describe(event)}")


def print_saved(model: Learner[Any], path: Path, learned: int, as_json: bool) -> None:
    facts = [terminal.counted(model.n_contexts_, "context")]
    if isinstance(model, Classifier):
        facts.insert(0, terminal.counted(len(model.classes_), "class"))
    say = terminal.note if as_json else terminal.result
    images = terminal.counted(learned, "image")
    say(f"Learned {images}. Saved {path}: {model._METHOD}, {', '.join(facts)}.")
