"""`quality`, `needs_review` and the inbox's order, against true tests: see docs/trust.md.

Set EVERLEARN_FEATURE_CACHE, so that an image is encoded once for all the rows that read it.
"""

import argparse
import hashlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import experts
import numpy as np
from common import record
from experts import Labelled, read, taught

from everlearn._server.inbox import in_order_of_use, to_reconsider
from everlearn._server.snapshot import Snapshot
from everlearn._storage.stored import learner_of

Figures = dict[str, Any]
PRECISIONS = (0.9, 0.95, 0.99)
FIRST, AT_ONCE = 50, 25


def halves(data: Labelled) -> tuple[Labelled, Labelled]:
    """A third is the test. Choices were made within the rest."""
    data = data.shuffled(1)
    for _ in range(1 + GIVEN.validation):
        cut = 2 * len(data.labels) // 3
        data, exam = data.select(slice(cut)), data.select(slice(cut, None))
    return data, exam


def elpv(folder: Path) -> tuple[Labelled, Labelled]:
    rows = [line.split() for line in (folder / "labels.csv").read_text().splitlines()]
    return halves(read([folder / row[0] for row in rows], (int(float(r[1]) > 0.5) for r in rows)))


def neu(folder: Path) -> tuple[Labelled, Labelled]:
    files = sorted(folder.glob("*.jpg"))
    return halves(read(files, (file.stem.rpartition("_")[0] for file in files)))


def office(folder: Path) -> tuple[Labelled, Labelled]:
    once = {hashlib.sha256(f.read_bytes()).digest(): f for f in sorted(folder.glob("*/*/*"))}
    return halves(read([*once.values()], (file.parent.name for file in once.values())))


def grocery(folder: Path) -> tuple[Labelled, Labelled]:
    """Its test photographs are from other shoots."""

    def split(name: str) -> Labelled:
        rows = [line.split(", ") for line in (folder / f"{name}.txt").read_text().splitlines()]
        return read([folder / row[0] for row in rows], (int(row[1]) for row in rows))

    return split("train"), split("val" if GIVEN.validation else "test")


def trusted(lessons: Labelled, exam: Labelled) -> Figures:
    model = taught([lessons])
    quality, answers = model.quality(), model.predictor().answer(exam.images)
    is_right = answers.labels == exam.labels
    running = is_right[np.argsort(-answers.confidence)].cumsum() / np.arange(1, len(is_right) + 1)
    figures = {"quality": quality["accuracy"], "interval": quality["interval"]}
    for precision in PRECISIONS:
        with warnings.catch_warnings(action="ignore"):
            passed = ~answers.needs_review(precision)
        figures[str(precision)] = {
            "right": is_right[passed].mean() if passed.any() else None,
            "passed": passed.mean(),
            "in_hindsight": (1 + np.flatnonzero(running >= precision).max(initial=-1))
            / len(passed),
        }
    return {"test": is_right.mean(), **figures}


def labelling(pool: Labelled, exam: Labelled) -> Figures:
    """The pool is the traffic. A person labels the head of the inbox, and then looks again."""

    def accuracy(model: Any) -> float:
        return float(np.mean(model.predict(exam.images) == exam.labels))

    model, rest = taught([pool.select(slice(FIRST))]), np.arange(FIRST, len(pool.labels))
    rest = rest[Snapshot.of(model, 0.05, None).answer(pool.images[rest])[2]]
    while model.n_seen_ < 250:
        snapshot = Snapshot.of(model, 0.05, None)
        shown = np.array(to_reconsider(rest.tolist(), snapshot))
        order = in_order_of_use(pool.images[shown], snapshot, learner_of(model))[0]
        chosen = shown[order[:AT_ONCE]]
        model.partial_fit(*pool.select(chosen)).flush()
        rest = np.setdiff1d(rest, chosen)
    at_random = {f"{n} at random": accuracy(taught([pool.select(slice(n))])) for n in (250, 400)}
    return {"250 from the inbox": accuracy(model), **at_random}


def rows(lessons: Labelled, exam: Labelled) -> Iterator[tuple[str, Any]]:
    for draw in range(GIVEN.draws):
        own = lessons.shuffled(draw)
        yield f"400 lessons, draw {draw}", lambda own=own: trusted(own.select(slice(400)), exam)
        yield f"all lessons, draw {draw}", lambda own=own: trusted(own, exam)
        yield f"labelling, draw {draw}", lambda own=own: labelling(own, exam)


if __name__ == "__main__":
    sets = {each.__name__: each for each in (elpv, neu, office, grocery)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=sets)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="the rows with this in their name")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--validation", action="store_true", help="for choosing; not recorded")
    GIVEN = parser.parse_args()
    experts.SETTINGS = {"backbone": "facebook/dinov2-small"}
    for name, measure in rows(*sets[GIVEN.data](GIVEN.folder)):
        if GIVEN.only in name:
            key, figures = f"{GIVEN.data}, {name}", measure()
            print(key, figures, flush=True) if GIVEN.validation else record("trust", key, figures)
