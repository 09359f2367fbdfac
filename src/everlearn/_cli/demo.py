"""`everlearn demo`: both learners on streams that change without notice."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from everlearn._bench.classifier_exam import accuracy
from everlearn._cli import terminal
from everlearn._cli.summary import describe
from everlearn._core.files import write_bytes
from everlearn._cudos.learner import CUDOS
from everlearn._data.dataset import Dataset
from everlearn._data.named import read_named
from everlearn._figures.pictures import Row, sheet_png, traversal_sheet
from everlearn._learner.base import Learner
from everlearn._learner.internals import record_score
from everlearn._metrics.factors import information
from everlearn._metrics.reconstruction import squared_errors
from everlearn._report.model import model_chapter
from everlearn._report.page import Chapter, write_page
from everlearn._streams.splits import class_split, floor_split, shuffled_rows
from everlearn._varigrow.model import VariGrow

_DIGIT_STEPS = 5
_DIGITS_PER_STEP = 2048
_ROOMS_PER_PHASE = (48_000, 48_000)
_IMAGES_PER_CALL = 512
_PROBE_IMAGES = 2400


def run_demo(out: Path) -> None:
    digits = _classify_digits(out)
    terminal.result()
    rooms = _disentangle_rooms(out)
    terminal.result()
    write_page(out / "report.html", [digits, rooms])
    terminal.result(f"Pictures and models are in {out}")
    terminal.result(f"To see what changed, open {out / 'report.html'} in a browser.")


def _classify_digits(out: Path) -> Chapter:
    terminal.result("VariGrow on digits: two new classes at a time, then the first two again.")
    train, test = (read_named("digits", split, None, download=False) for split in ("train", "test"))
    phases, exams = (class_split(data, range(10), _DIGIT_STEPS) for data in (train, test))
    model, when_new = VariGrow(), []
    for number, phase in enumerate([*phases, phases[0]]):
        _stream(model, phase, _DIGITS_PER_STEP, f"Digits {_classes_of(phase)}")
        record_score(model, test.images, test.labels)
        if number < len(exams):
            when_new.append(accuracy(model, exams[number]))
    model.flush().save(out / "varigrow.safetensors")

    _print_changes(model, [_DIGITS_PER_STEP * step for step in range(1, _DIGIT_STEPS + 1)])
    rows = [
        (f"  {_classes_of(exam)}", f"{first:.1%}", f"{accuracy(model, exam):.1%}")
        for exam, first in zip(exams, when_new, strict=True)
    ]
    terminal.table([("  digits", "accuracy when new", "at the end"), *rows])
    terminal.result(f"  Accuracy kept on all ten digits: {accuracy(model, test):.1%}")
    return model_chapter("VariGrow on digits", model, test)


def _disentangle_rooms(out: Path) -> Chapter:
    terminal.result("CUDOS on Rooms: red floors, then nine other floor colours. No labels.")
    red, coloured = floor_split(32)
    old, new = (data.select(shuffled_rows(len(data), _PROBE_IMAGES, 1)) for data in (red, coloured))
    model = CUDOS()
    _stream(model, red, _ROOMS_PER_PHASE[0], "Red floors")
    used_before, error_before = model.active_dims_[0], _error(model, old)
    write_bytes(
        out / "traversals-before.png", traversal_sheet(model, old, None, "Before the change")
    )
    _stream(model, coloured, _ROOMS_PER_PHASE[1], "Other floors")
    model.flush().save(out / "cudos.safetensors")
    write_bytes(
        out / "traversals-after.png", traversal_sheet(model, new, used_before, "After the change")
    )
    samples = [Row(f"context {k}", model.sample(10, context=k)) for k in range(model.n_contexts_)]
    title = "Drawn from the map at the end of the stream"
    write_bytes(out / "samples.png", sheet_png(title, samples))

    _print_changes(model, [_ROOMS_PER_PHASE[0]])
    for context, dimensions in enumerate(model.active_dims_):
        terminal.result(f"  Context {context} uses dimensions {dimensions}")
    floor = int(information(model.transform(new.images), new.factors)[:, 0].argmax())
    history = "already in use" if floor in used_before else "unused before"
    terminal.result(f"  Floor colour is mostly in dimension {floor}, which was {history}")
    terminal.result(
        f"  Squared error on red floors: {error_before:.4f} before the change, "
        f"{_error(model, old):.4f} at the end"
    )
    return model_chapter("CUDOS on Rooms", model, new)


def _stream(model: Learner[Any], data: Dataset, length: int, title: str) -> None:
    rows = shuffled_rows(len(data), length, seed=model.n_seen_)
    with terminal.progress(title, length) as advance:
        for start in range(0, length, _IMAGES_PER_CALL):
            part = data.select(rows[start : start + _IMAGES_PER_CALL])
            model.partial_fit(part.images, part.labels)
            advance(len(part))


def _print_changes(model: Learner[Any], truth: list[int]) -> None:
    terminal.result(
        f"  True changes, never told to the learner: {'; '.join(f'{n:,}' for n in truth)}"
    )
    terminal.result(f"  Changes found: {len(model.events_)}, in {model.n_contexts_} contexts")
    for event in model.events_:
        terminal.result(f"    {describe(asdict(event))}")


def _error(model: CUDOS, data: Dataset) -> float:
    drawn = model.inverse_transform(model.transform(data.images))
    return float(squared_errors(np.asarray(data.images), drawn).mean())


def _classes_of(data: Dataset) -> str:
    return " and ".join(map(str, np.unique(np.asarray(data.labels))))
