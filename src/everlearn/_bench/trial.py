"""The one experiment loop: a method, a seed, a stream."""

import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from everlearn._bench.classifier_exam import ClassifierExam
from everlearn._bench.encoder_exam import EncoderExam
from everlearn._bench.entrants import entrant_class
from everlearn._bench.phases import LoadedStream, load_stream
from everlearn._bench.plan import Trial
from everlearn._bench.provenance import hardware, versions
from everlearn._bench.results import Failure, Run
from everlearn._core.errors import EverlearnError
from everlearn._core.seeds import derive_seed
from everlearn._learners.base import Learner
from everlearn._metrics.changes import change_scores


@dataclass(frozen=True)
class Outcome:
    record: Run | Failure
    figures: dict[str, bytes]
    """PNG files by their place in the result folder."""


def attempt(
    trial: Trial,
    data_dir: Path | None,
    threads: int,
    advance: Callable[[float], None] = lambda share: None,
) -> Outcome:
    """Run `trial`. Whatever it raises becomes a failure, so that the other runs can go on."""
    try:
        with _limited_to(threads):
            return _run(trial, load_stream(trial.stream, data_dir), threads, advance)
    except Exception as error:
        return failed(trial, error)


def failed(trial: Trial, error: BaseException) -> Outcome:
    kind = "" if isinstance(error, EverlearnError) else f"{type(error).__name__}: "
    return Outcome(Failure(name=trial.name, seed=trial.seed, error=f"{kind}{error}"), {})


def _run(
    trial: Trial, stream: LoadedStream, threads: int, advance: Callable[[float], None]
) -> Outcome:
    model = entrant_class(trial.method)(**trial.settings)
    exams, classifies = [phase.exam for phase in stream.phases], hasattr(model, "predict")
    exam = ClassifierExam(exams) if classifies else EncoderExam(exams, trial.draws_figures)
    seconds = 0.0
    for phase in range(len(stream.phases)):
        start = time.perf_counter()
        for part in stream.calls(phase, trial.seed):
            model.partial_fit(part.images, *[part.labels] * classifies)
            advance(len(part) / sum(stream.lengths))
        if trial.told_boundaries:
            model.end_task()
        if phase == len(stream.phases) - 1 and hasattr(model, "flush"):
            model.flush()
        seconds += time.perf_counter() - start
        exam.sit(model)

    boundaries, scores = [*accumulate(stream.lengths)], exam.scores()
    events = [asdict(event) for event in model.events_] if isinstance(model, Learner) else []
    if isinstance(model, Learner):
        scores["contexts"] = model.n_contexts_
        scores |= change_scores(boundaries[:-1], [event["sample"] for event in events])
    figures = {f"figures/{_file_stem(trial)}-{name}": png for name, png in exam.figures.items()}
    run = Run(
        name=trial.name,
        method=trial.method,
        seed=trial.seed,
        told_boundaries=trial.told_boundaries,
        settings=trial.settings,
        data=[phase.source for phase in stream.phases],
        data_fingerprint=stream.fingerprint,
        versions=versions(),
        hardware=hardware(getattr(model, "_device", None)),
        threads=threads,
        seconds=round(seconds, 2),
        parameters=model._header()["parameters"] if isinstance(model, Learner) else None,
        stored_bytes=_stored_bytes(model),
        boundaries=boundaries,
        events=events,
        scores={name: round(score, 5) for name, score in scores.items()},
        curves=exam.curves(),
        accuracy_matrix=exam.matrix if isinstance(exam, ClassifierExam) else [],
        figures=[*figures],
    )
    return Outcome(run, figures)


@contextmanager
def _limited_to(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        torch.set_num_threads(before)


def _stored_bytes(model: Any) -> int | None:
    if not hasattr(model, "save"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def _file_stem(trial: Trial) -> str:
    """Readable, and still different for names that differ only in their punctuation."""
    words = "-".join(re.findall("[a-z0-9]+", trial.name.lower()))[:40] or "method"
    return f"{words}-{derive_seed(0, trial.name) % 16**4:04x}-seed{trial.seed}"
