"""What the experts on patch tokens give: the figures in docs/varigrow.md and docs/pretrained.md.

Set EVERLEARN_FEATURE_CACHE, so that an image is encoded once for all the rows that read it.
"""

import argparse
import hashlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from common import record, split_cifar100
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import cross_entropy

import everlearn
from everlearn._core.block import Block
from everlearn._data.decode import ImageSpec
from everlearn._data.images import as_pictures, to_working_size
from everlearn._frontend.encoder import open_encoder
from everlearn._frontend.hub import locate
from everlearn._learner.internals import lesson_reader
from everlearn._nn.pixels import to_unit
from everlearn._research.metrics.classification import calibration_error
from everlearn._storage.stored import learner_of

Figures = dict[str, Any]


class Labelled(NamedTuple):
    images: Block
    labels: np.ndarray

    def select(self, rows: Any) -> "Labelled":
        return Labelled(self.images[rows], self.labels[rows])

    def shuffled(self, seed: int) -> "Labelled":
        return self.select(np.random.default_rng(seed).permutation(len(self.labels)))

    def first_of_each(self, count: int) -> "Labelled":
        rows = [np.flatnonzero(self.labels == label)[:count] for label in np.unique(self.labels)]
        return self.select(np.sort(np.concatenate(rows)))


def read(images: Any, labels: Iterable[Any]) -> Labelled:
    reader = lesson_reader(everlearn.VariGrow(**SETTINGS), images)
    return Labelled(reader.read(images), np.array([*labels]))


def taught(lessons: Iterable[Labelled], *, flushes: bool = False, **settings: Any) -> Any:
    model = everlearn.VariGrow(**SETTINGS, **settings)
    for lesson in lessons:
        if not model.n_seen_:
            lesson_reader(model, [*lesson.images.pictures[:9]])  # which settles the working size
        model.partial_fit(*lesson)
        if flushes:
            model.flush()
    return model.flush()


def scored(model: Any, exam: Labelled, started: float) -> Figures:
    seconds, answers = time.process_time() - started, model.predictor().answer(exam.images)
    right, learner = answers.labels == exam.labels, learner_of(model)
    alone = learner._record.head().logits(exam.images.features).argmax(1)
    experts = model.describe()["experts"]
    return {
        "accuracy": right.mean(),
        "statistics_alone": np.mean(np.array(learner._labels.by_id)[alone] == exam.labels),
        "calibration_error": calibration_error(answers.confidence, right),
        "confidence": answers.confidence.mean(dtype=float),
        "flagged_at_5": answers.is_unknown(0.05).mean(),
        "experts": len(experts),
        "parameters": sum(expert["pruned_parameters"] for expert in experts),
        "cpu_seconds_but_backbone": seconds,
    }


def run(lessons: Iterable[Labelled], exam: Labelled, **options: Any) -> Figures:
    started = time.process_time()
    return scored(taught(lessons, **options), exam, started)


def mean(runs: Iterable[Figures]) -> Figures:
    runs = [*runs]
    means = {name: np.mean([each[name] for each in runs]) for name in runs[0]}
    gaps = [each["accuracy"] - each["statistics_alone"] for each in runs]
    return {**means, "each": [each["accuracy"] for each in runs], "worst_gain": min(gaps)}


def last_block_tuned(lessons: Labelled, exam: Labelled, passes: int = 10) -> Figures:
    """DINOv2's last block under a linear layer, by AdamW in one cycle, with no augmentation."""
    encoder = open_encoder(locate(SETTINGS["backbone"]), "layered")
    block, norm = encoder.model.encoder.layer.pop(-1).requires_grad_(), encoder.model.layernorm
    encoder.model.layernorm = torch.nn.Identity()

    @torch.no_grad()
    def before_it(data: Labelled) -> torch.Tensor:
        pixels = to_working_size(as_pictures([*data.images.sources]), ImageSpec(224, 3))
        parts = (encoder.scaling(to_unit(part)) for part in torch.from_numpy(pixels).split(8))
        return torch.cat([encoder.model(pixel_values=part).last_hidden_state for part in parts])

    def logits(tokens: torch.Tensor) -> torch.Tensor:
        tokens = norm(block(tokens))
        return head(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))

    torch.manual_seed(0)
    tokens, labels, tests = before_it(lessons), torch.from_numpy(lessons.labels), before_it(exam)
    started, head = time.process_time(), torch.nn.Linear(2 * tokens.shape[2], labels.max() + 1)
    batches = [rows for _ in range(passes) for rows in torch.randperm(len(labels)).split(16)]
    optimiser = torch.optim.AdamW([{"params": part.parameters()} for part in (block, head)])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [3e-4, 3e-3], len(batches))
    for rows in batches:
        optimiser.zero_grad()
        cross_entropy(logits(tokens[rows]), labels[rows], label_smoothing=0.1).backward()
        optimiser.step(), schedule.step()
    seconds = time.process_time() - started
    with torch.no_grad():
        answers = torch.cat([logits(part).argmax(1) for part in tests.split(16)]).numpy()
    return {"accuracy": np.mean(answers == exam.labels), "cpu_seconds_but_backbone": seconds}


def grocery(folder: Path) -> Iterator[tuple[str, Any]]:
    """Each row as a function, so that only those that are asked for run."""

    def split(name: str) -> Labelled:
        rows = [line.split(", ") for line in (folder / f"{name}.txt").read_text().splitlines()]
        return read([folder / row[0] for row in rows], (int(row[1]) for row in rows))

    train, exam = split("train"), split("val" if GIVEN.validation else "test")

    def steps(order: int) -> list[Labelled]:
        classes, data = np.random.default_rng(order).permutation(81), train.shuffled(order)
        return [data.select(np.isin(data.labels, step)) for step in classes.reshape(9, 9)]

    def tens(order: int) -> Iterator[Labelled]:
        for step in steps(order):
            yield from (step.select(slice(k, k + 10)) for k in range(0, len(step.labels), 10))

    def frozen(order: int) -> Figures:
        """Its discriminant is fitted again at the end, as that of the grown experts is."""
        started, (first, *rest) = time.process_time(), steps(order)
        learner = learner_of(model := taught([first]))
        learner.defers_rounds = True
        for step in rest:
            model.partial_fit(*step).flush()
        due = learner.due_round()
        features = [expert.features_of(due.tokens) for expert in due.panel.experts]
        held = due._held_out(due.positions >= due.panel.until)
        judgement = due._judged(features, held, due.left_out(held))
        learner.adopt(due, due._concluded(due.panel.experts, features, judgement))
        return scored(model, exam, started)

    def unattending(order: int) -> Figures:
        """Every cell is its image's mean, so that there is nothing to attend to."""

        def flat(data: Labelled) -> Labelled:
            means = data.images.tokens.mean(1, np.float32, keepdims=True).round().astype(np.int8)
            tokens = np.broadcast_to(means, data.images.tokens.shape)
            return Labelled(replace(data.images, tokens=tokens), data.labels)

        return run(map(flat, steps(order)), flat(exam))

    def logistic() -> Figures:
        started = time.process_time()
        peer = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        peer.fit(train.images.features, train.labels)
        seconds = time.process_time() - started
        accuracy = peer.score(exam.images.features, exam.labels)
        return {"accuracy": accuracy, "cpu_seconds_but_backbone": seconds}

    def fine_tuned() -> Figures:
        """From 5 a class, and beside the experts on every fifth test photograph."""
        few, some = train.shuffled(0).first_of_each(5), exam.select(slice(None, None, 5))
        return {**last_block_tuned(few, some), "with_experts": run([few], some)["accuracy"]}

    orders = range(GIVEN.draws)
    yield "9 steps", lambda: mean(run(steps(k), exam) for k in orders)
    yield "5 a class", lambda: mean(run([train.shuffled(k).first_of_each(5)], exam) for k in orders)
    yield "lessons of 10", lambda: mean(run(tens(k), exam, flushes=True) for k in orders)
    yield "frozen after the first step", lambda: mean(map(frozen, orders))
    yield "no attention", lambda: mean(map(unattending, orders))
    yield "no growth", lambda: mean(run(steps(k), exam, max_contexts=1) for k in orders)
    yield "no pruning", lambda: mean(run(steps(k), exam, sparsity=0) for k in orders)
    yield "logistic regression", logistic
    yield "fine-tuned last block", fine_tuned


def _by_count(data: Labelled, counts: Iterable[int | None]) -> Iterator[tuple[str, Any]]:
    """Half is for lessons. Of the rest, one half is for choosing and the other for the test."""
    data, size = data.shuffled(0), len(data.labels)
    train = data.select(slice(size // 2))
    exam = data.select(slice(size // 2 + (not GIVEN.validation), None, 2))
    for count in counts:
        draws = (train.shuffled(k).first_of_each(count or size) for k in range(GIVEN.draws))
        yield (
            f"{count} a class" if count else "all",
            lambda draws=draws: mean(run([each], exam) for each in draws),
        )


def office(folder: Path) -> Iterator[tuple[str, Any]]:
    """Copies of a file count once."""
    once = {hashlib.sha256(f.read_bytes()).digest(): f for f in sorted(folder.glob("*/*/*"))}
    files = [*once.values()]
    return _by_count(read(files, (file.parent.name for file in files)), (1, 4, 20, None))


def neu(folder: Path) -> Iterator[tuple[str, Any]]:
    files = sorted(folder.glob("*.jpg"))
    return _by_count(read(files, (f.stem.rpartition("_")[0] for f in files)), (1, 4, 20, None))


def elpv(folder: Path) -> Iterator[tuple[str, Any]]:
    """A cell is defective if that is more likely than not. Three quarters are for lessons."""
    rows = [line.split() for line in (folder / "labels.csv").read_text().splitlines()]
    data = read([folder / row[0] for row in rows], (int(float(row[1]) > 0.5) for row in rows))
    data, cut = data.shuffled(0), 3 * len(rows) // 4
    train, exam = data.select(slice(cut)), data.select(slice(cut, None))
    if GIVEN.validation:
        train, exam = data.select(slice(cut - 500)), data.select(slice(cut - 500, cut))
    yield "all", lambda: mean(run([train.shuffled(k)], exam) for k in range(GIVEN.draws))


def cifar100(_: Path) -> Iterator[tuple[str, Any]]:
    """B0 in 10 steps, on `--fraction` of the lessons and of the test."""
    phases, exam = split_cifar100(validation=GIVEN.validation)
    *lessons, test = (
        read(part.images[: (count := round(GIVEN.fraction * len(part)))], part.labels[:count])
        for part in (*phases, exam)
    )
    yield f"10 steps, {GIVEN.fraction:g} of the images", lambda: run(lessons, test)


if __name__ == "__main__":
    sets = {each.__name__: each for each in (grocery, office, neu, elpv, cifar100)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=sets)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--only", nargs="*", help="the rows to run; by default all")
    parser.add_argument("--draws", type=int, default=3, help="class orders, or draws of images")
    parser.add_argument("--fraction", type=float, default=1)
    parser.add_argument("--speed", default="balanced")
    parser.add_argument("--validation", action="store_true", help="for choosing; not recorded")
    GIVEN = parser.parse_args()
    SETTINGS = {"backbone": "facebook/dinov2-small", "speed": GIVEN.speed}
    for name, measure in sets[GIVEN.data](GIVEN.folder):
        if not GIVEN.only or name in GIVEN.only:
            key, figures = f"{GIVEN.data}, {name}, {GIVEN.speed}", measure()
            print(key, figures, flush=True) if GIVEN.validation else record("experts", key, figures)
