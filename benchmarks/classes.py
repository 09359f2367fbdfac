"""The default for small images on rare classes, on very many, and asked after every image."""

import argparse
import copy
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any
from unittest import mock

import numpy as np
from common import accuracy, record

import everlearn
from everlearn._stats.lda import Lda
from everlearn.datasets import Dataset

INTERLEAVED = 256


def patterns(classes: Sequence[int], each: int, seed: int, look: int = 0) -> Dataset:
    """Easy classes of 8x8 pixels: a random picture for each, under noise."""
    pictures = np.random.default_rng(look).integers(0, 256, (max(classes) + 1, 8, 8, 1))
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(classes, each))
    noisy = pictures[labels] + rng.normal(0, 25, (len(labels), 8, 8, 1))
    return Dataset(images=noisy.clip(0, 255).astype(np.uint8), labels=labels)


def taught(*phases: Dataset, **settings: Any) -> everlearn.VariGrow:
    model = everlearn.VariGrow(**settings)
    for phase in phases:
        model.partial_fit(phase)
    return model.flush()


def first_of(data: Dataset, counts: Sequence[int]) -> Dataset:
    rows = [np.flatnonzero(data.labels == label)[:n] for label, n in enumerate(counts)]
    return data.select(np.random.default_rng(0).permutation(np.concatenate(rows)))


def halved(data: Dataset) -> Dataset:
    images = np.reshape(data.images, (-1, 14, 2, 14, 2)).mean((2, 4))
    return Dataset(images=images.round().astype(np.uint8), labels=data.labels)


def each_rare(name: str, each: int) -> dict[str, Any]:
    """Each class in turn has ten images of 14 pixels, beside so many of `each` other."""
    train, test = (halved(everlearn.datasets.load(name, part)) for part in ("train", "test"))
    test, scores = first_of(test, [300] * 10), []
    for label in range(10):
        model = taught(first_of(train, np.where(np.arange(10) == label, 10, each).tolist()))
        is_right, is_rare = model.predict(test.images) == test.labels, test.labels == label
        scores.append([is_right[is_rare].mean(), is_right[~is_rare].mean()])
    own, others = np.transpose(scores)
    return {"rare": own.mean(), "common": others.mean(), "by rare class": own.tolist()}


def one_rare() -> None:
    for name, each in product(("mnist", "fashion-mnist"), (78, 700)):
        record("classes", f"{name}, 10 beside {each} of each", each_rare(name, each))


def uneven() -> None:
    """`one_rare` on MNIST with no evening, which shows what that costs the common classes."""
    with mock.patch.object(Lda, "_true", lambda _, lengths, columns: lengths):
        record("classes", "mnist, 10 beside 700 of each, not evened", each_rare("mnist", 700))


def rare() -> None:
    train, test = (everlearn.datasets.load("mnist", split) for split in ("train", "test"))
    first = partial(first_of, train)
    model, five = taught(first([1000] * 5 + [10] * 5)), first([0] * 9 + [5])
    later = taught(first([300] * 9), five)
    figures = {
        "rare digits": accuracy(model, test.select(test.labels >= 5)),
        "common digits": accuracy(model, test.select(test.labels < 5)),
        "a class of 5, on its own images": accuracy(later, five),
        "a class of 5, on test images": accuracy(later, test.select(test.labels == 9)),
    }
    record("classes", "rare", figures)


def many() -> None:
    figures = {
        f"{count} classes": accuracy(
            taught(patterns(range(count), 3, 0)), patterns(range(count), 1, 1)
        )
        for count in (2000, 2001, 10_000)
    }
    old, new = range(100), range(100, 110)
    other_look = patterns(old, 20, 1)
    inverted = Dataset(images=255 - np.asarray(other_look.images), labels=other_look.labels)
    model = taught(patterns(old, 20, 0), inverted, memory_size=200)
    figures["two looks in a memory of 200"] = accuracy(model, patterns(old, 5, 2))
    model.partial_fit(patterns(new, 60, 3)).flush()
    figures["the same after 10 more classes"] = accuracy(model, patterns(old, 5, 2))
    record("classes", "many", figures)


def interleaved() -> None:
    """CPU time, so that one thread and a busy machine give the same figures."""
    model = everlearn.VariGrow(max_contexts=50)
    for context in range(50):
        classes = [2 * context, 2 * context + 1]
        model.partial_fit(patterns(classes, 256, context))
        if context + 1 in (1, 10, 20, 50):
            stream = patterns(classes, INTERLEAVED // 2, 99)
            learn, ask, both = (
                milliseconds(copy.deepcopy(model), stream, learns, asks)
                for learns, asks in ((True, False), (False, True), (True, True))
            )
            figures = {"learn ms": learn, "predict ms": ask, "both ms": both}
            record(
                "classes",
                f"{model.n_contexts_} contexts",
                figures | {"ratio": both / (learn + ask)},
            )


def milliseconds(model: everlearn.VariGrow, stream: Dataset, learns: bool, asks: bool) -> float:
    model.partial_fit(stream.select(slice(1))).predict(stream.images[:1])
    started = time.process_time()
    for image, label in zip(stream.images, np.asarray(stream.labels), strict=True):
        if asks:
            model.predict(image[None])
        if learns:
            model.partial_fit(image[None], [label])
    return 1000 * (time.process_time() - started) / len(stream)


PARTS: dict[str, Callable[[], None]] = {
    "one-rare": one_rare,
    "uneven": uneven,
    "rare": rare,
    "many": many,
    "interleaved": interleaved,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    only = parser.parse_args().only
    for part in [only] if only else PARTS:
        PARTS[part]()
