"""`everlearn learn`."""

import hashlib
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from everlearn._cli import terminal
from everlearn._cli.choices import check_agreement
from everlearn._cli.inputs import Source, match_labels
from everlearn._cli.summary import describe
from everlearn._core.errors import InputError
from everlearn._core.seeds import generator
from everlearn._data.dataset import Dataset
from everlearn._learners.base import Learner
from everlearn._learners.classifier import Classifier
from everlearn._learners.registry import create, learner_class, load
from everlearn._storage import lock, model_file

_IMAGES_PER_CALL = 256
_SECONDS_BETWEEN_SAVES = 60
_FEW_IMAGES = 2000


def run_learn(
    source: Source,
    path: Path,
    method: str | None,
    settings: dict[str, Any],
    epochs: int,
    shuffle: bool | None,
) -> None:
    with lock.exclusive(path):
        unfinished = None
        if path.exists():
            model = load(path, device=settings.get("device"))
            check_agreement(model, path, method, settings)
            unfinished = model_file.read_header(path).get("unfinished")
            dataset = source.open(labelled=isinstance(model, Classifier))
        else:
            labelled = method is None or issubclass(learner_class(method), Classifier)
            dataset = source.open(labelled=labelled)
            model = create(
                method or ("cudos" if dataset.labels is None else "varigrow"), **settings
            )
        dataset = _prepare(source, dataset, model)
        job = _Job(dataset, epochs, not dataset.ordered if shuffle is None else shuffle)

        fingerprint, done = job.fingerprint(), 0
        if unfinished and unfinished["fingerprint"] == fingerprint:
            done = unfinished["done"]
            terminal.note(f"Going on from image {done:,}, where the same command was stopped.")
        elif unfinished:
            terminal.note("An earlier command was stopped part-way; what it learned is kept.")
        known_events = len(model.events_)
        _train(model, path, job, fingerprint, done)
    _report(model, path, job, known_events)


@dataclass(frozen=True)
class _Job:
    dataset: Dataset
    epochs: int
    shuffle: bool

    def __len__(self) -> int:
        return self.epochs * len(self.dataset)

    def fingerprint(self) -> str:
        labels = None if self.dataset.labels is None else self.dataset.labels.tolist()
        digest = hashlib.sha256(ascii((self.epochs, self.shuffle, labels)).encode())
        digest.update(np.ascontiguousarray(self.dataset.images).data)
        return digest.hexdigest()

    def parts(self, seed: int, done: int) -> Iterator[Dataset]:
        """The stream after its first `done` images."""
        count = len(self.dataset)
        for epoch in range(done // count, self.epochs):
            order = np.arange(count)
            if self.shuffle:
                generator(seed, "order", epoch).shuffle(order)
            for start in range(max(done - epoch * count, 0), count, _IMAGES_PER_CALL):
                yield self.dataset.select(order[start : start + _IMAGES_PER_CALL])


def _prepare(source: Source, dataset: Dataset, model: Learner[Any]) -> Dataset:
    if not isinstance(model, Classifier):
        dataset = replace(dataset, labels=None)
    elif dataset.labels is None:
        raise InputError(
            f"{source.data} has no labels, which {model._METHOD} needs; "
            "put the images in one folder for each class"
        )
    else:
        classes = model.classes_.tolist()
        labels = match_labels(dataset.labels.tolist(), classes)
        if classes and (odd := [x for x in labels if type(x) is not type(classes[0])]):
            raise InputError(f"the model's classes are numbers, but {source.data} has {odd[0]!r}")
        dataset = replace(dataset, labels=np.array(labels))
    settings = model.settings
    side, _, channels = model.image_shape_ or (settings["image_size"], None, settings["channels"])
    return source.decode(dataset, side, channels)[0]


def _train(model: Learner[Any], path: Path, job: _Job, fingerprint: str, done: int) -> None:
    last_save = time.monotonic()
    with _deferred_signals() as signals, terminal.progress("Learning", len(job), done) as advance:
        for part in job.parts(model.settings["seed"], done):
            model.partial_fit(part.images, part.labels)
            done += len(part)
            advance(len(part))
            stopping = signals[:1]
            if stopping or time.monotonic() - last_save > _SECONDS_BETWEEN_SAVES:
                model._save(path, unfinished={"fingerprint": fingerprint, "done": done})
                last_save = time.monotonic()
            if stopping:
                terminal.note(f"Stopped and saved at image {done:,}. The same command goes on.")
                raise SystemExit(128 + stopping[0])
        model.flush().save(path)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, so that they take effect between steps. A second one is at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if received:
            raise SystemExit(128 + number)
        received.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _report(model: Learner[Any], path: Path, job: _Job, known_events: int) -> None:
    for event in model.events_[known_events:]:
        terminal.result(f"Change {describe(asdict(event))}")
    facts = [terminal.counted(model.n_contexts_, "context")]
    if isinstance(model, Classifier):
        facts.insert(0, terminal.counted(len(model.classes_), "class"))
    learned = terminal.counted(len(job.dataset), "image")
    terminal.result(f"Learned {learned}. Saved {path}: {model._METHOD}, {', '.join(facts)}.")
    if model.n_seen_ < _FEW_IMAGES:
        terminal.note("That is little training for a network; more --epochs will help.")
