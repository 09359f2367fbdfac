"""`everlearn learn`."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from everlearn._cli import terminal
from everlearn._cli.advice import advise
from everlearn._cli.autosave import Autosave, deferred_signals
from everlearn._cli.choices import ModelRequest, working_size
from everlearn._cli.exam import PeriodicEvaluation
from everlearn._cli.inputs import Source, match_labels, shape_of
from everlearn._cli.job import Job, checked_job
from everlearn._cli.ranks import exit_all_ranks
from everlearn._cli.summary import describe
from everlearn._core.errors import InputError
from everlearn._data.dataset import Dataset
from everlearn._learner.base import Learner
from everlearn._learner.classifier import Classifier
from everlearn._learner.internals import attach_process_group, front_end_of
from everlearn._workspace import lock


def run_learn(
    source: Source,
    path: Path,
    choices: ModelRequest,
    epochs: int,
    shuffle: bool | None,
    as_json: bool,
    test: Source | None = None,
) -> None:
    ranks = source.ranks
    with ExitStack() as stack:
        with ranks.sync_errors():
            if ranks.is_main:
                stack.enter_context(lock.exclusive(path))
        with ranks.sync_errors():
            model, dataset = _open(source, path, choices)
            shape = front_end_of(model, shape_of(dataset.images, *working_size(model))).spec
            assert shape
            autosave = Autosave(path)
        ranks.agree(model._header(), f"start from different models; all must see the same {path}")
        exam = None if test is None else PeriodicEvaluation(test, model, shape)
        shuffle = not dataset.ordered if shuffle is None else shuffle
        scratch = path.resolve().parent
        job = stack.enter_context(checked_job(source, dataset, shape, epochs, shuffle, scratch))
        # A batch system signals every process, and torchrun then passes the signal on again.
        signals = stack.enter_context(deferred_signals(second_is_urgent=ranks.size == 1))

        known_events = len(model.events_)
        if stop := _train(model, job, autosave, exam, signals):
            print_events(model, known_events, as_json)
            terminal.note(f"Stopped and saved at image {stop.done:,}. The same command goes on.")
            exit_all_ranks(ranks, 128 + stop.signal)
        model.flush()
        accuracy = None if exam is None else exam.evaluate()
        autosave.save(model, fingerprint=None, done=None)
        print_events(model, known_events, as_json)
        print_saved(model, path, len(job.rows), as_json)
    if exam is not None:
        exam.print_result(accuracy)
    advise(model, job)


def _open(source: Source, path: Path, choices: ModelRequest) -> tuple[Learner[Any], Dataset]:
    model = choices.saved_or_named(path)
    dataset = source.open(labelled=model is None or isinstance(model, Classifier))
    if model is None:
        model = choices.default(labelled=dataset.labels is not None, images=dataset.images)
    attach_process_group(model, source.ranks)
    return model, _with_labels_for(model, dataset, source)


class _Stop(NamedTuple):
    signal: int
    done: int


def _train(
    model: Learner[Any],
    job: Job,
    autosave: Autosave,
    exam: PeriodicEvaluation | None,
    signals: list[int],
) -> _Stop | None:
    """Offer what is left of `job`, unless a signal to any rank stops it."""
    done = _already_done(job, autosave)
    with terminal.progress("Learning", len(job), done) as advance:
        for part in job.parts(model.settings["seed"], done):
            model.partial_fit(part.images, part.labels)
            done += len(part)
            advance(len(part))
            if exam is not None:
                exam.evaluate_if_due(done - len(part), done, len(job))
            wishes = job.ranks.gather((signals[0] if signals else 0, autosave.is_due()))
            signal, due = map(max, zip(*wishes, strict=True))
            if signal or due:
                autosave.save(model, fingerprint=job.fingerprint, done=done)
            if signal:
                return _Stop(signal, done)
    return None


def _already_done(job: Job, autosave: Autosave) -> int:
    fingerprint, done = (autosave.unfinished.get(name) for name in ("fingerprint", "done"))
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
