"""The models that the contract is tested on, and what one plain run of each gives."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pytest

import everlearn
from tests.backbones import save_backbone
from tests.helpers import GENERATIVE, SIDE, answers, content, small, there_and_back

IMAGES, LABELS = there_and_back()
PROBE = IMAGES[::50]
TASK_END = 700


class Subject(NamedTuple):
    method: str
    on_backbone: bool = False

    def __str__(self):
        return self.method + "+backbone" * self.on_backbone

    def new(self, **settings):
        if self.on_backbone:
            settings = {"backbone": _backbone().name, "image_size": SIDE, **settings}
        return small(self.method, **settings)


@cache
def _backbone():
    """Kept until the process ends, since saved models name it."""
    folder = TemporaryDirectory()
    save_backbone("vit", folder.name)
    return folder


ON_BACKBONE = [Subject("varigrow", True), Subject(GENERATIVE, True), Subject("cudos", True)]
EVERY_METHOD = [*map(Subject, [*everlearn.methods(), GENERATIVE])]
ONE_OF_EACH_BASE = [
    *map(Subject, ["varigrow", "cudos", "er", "slda", "podnet", "continual-tc-vae"])
]


def each(*subjects):
    """A subject's tests share a worker, so that its reference run is made once."""
    cases = [
        pytest.param(subject, id=str(subject), marks=pytest.mark.xdist_group(str(subject)))
        for subject in subjects
    ]
    return pytest.mark.parametrize("subject", cases)


def teach(model, start=0, stop=None):
    """That stretch of the stream. A method that can be told of a boundary is told of one."""
    stop = len(IMAGES) if stop is None else stop
    if start < TASK_END <= stop and hasattr(model, "end_task"):
        _offer(model, start, TASK_END).end_task()
        start = TASK_END
    return _offer(model, start, stop)


def _offer(model, start, stop):
    """The arrays are spoiled afterwards, which shows up any model that keeps them."""
    images, labels = IMAGES[start:stop].copy(), LABELS[start:stop].copy()
    model.partial_fit(images, labels)
    np.testing.assert_array_equal(images, IMAGES[start:stop])
    images[:], labels[:] = start % 256, start % 2
    return model


class Run(NamedTuple):
    content: bytes
    answers: np.ndarray
    events: list
    flushed: bytes


@cache
def reference(subject):
    """No test gets the model itself, so none can spoil it."""
    model = teach(subject.new())
    with TemporaryDirectory() as folder:
        saved, given = content(model, Path(folder)), answers(model, PROBE)
        return Run(saved, given, model.flush().events_, content(model, Path(folder)))
