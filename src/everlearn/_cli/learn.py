"""`everlearn learn`."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from everlearn._cli import terminal
from everlearn._cli.advice import advise
from everlearn._cli.choices import ModelRequest
from everlearn._cli.exam import PeriodicEvaluation
from everlearn._cli.follow import run_follow
from everlearn._cli.inputs import Source, check_learnable, front_end_for, spot_check
from everlearn._cli.job import Job
from everlearn._cli.ranks import exit_all_ranks, main_rank_output, save_on_main_rank
from everlearn._cli.signals import deferred_signals
from everlearn._cli.summary import print_events, print_saved
from everlearn._core.errors import InputError
from everlearn._core.wording import counted
from everlearn._data.dataset import Dataset
from everlearn._data.spool import open_spool
from everlearn._learner.classifier import Classifier
from everlearn._learner.internals import attach_process_group
from everlearn._nn.process_group import ProcessGroup
from everlearn._workspace.workspace import Workspace, open_workspace


class LearnOptions(NamedTuple):
    epochs: int
    shuffle: bool | None
    as_json: bool
    test: str | None
    follow: bool


def run_learn(
    source: Source, path: Path, request: Callable[[], ModelRequest], options: LearnOptions
) -> None:
    """`request` is called once the ranks have met, so that only one reports a bad argument."""
    with main_rank_output() as ranks:
        if not options.follow:
            _learn(replace(source, divide=ranks.divide), path, request(), options, ranks)
        elif ranks.size > 1:
            raise InputError("--follow runs in one process only; start it without torchrun")
        elif options.test is not None:
            raise InputError("--follow takes no --test; run evaluate on the model meanwhile")
        elif source.path_column or source.label_column or source.label:
            raise InputError(
                "--follow takes labels from class folders, so it takes no columns and no --label"
            )
        elif options.epochs != 1:
            raise InputError("--follow learns each file once, so it takes no --epochs")
        else:
            run_follow(Path(source.data), path, request(), options.shuffle, options.as_json)


def _learn(
    source: Source, path: Path, request: ModelRequest, options: LearnOptions, ranks: ProcessGroup
) -> None:
    epochs, shuffle, as_json, test, _ = options
    with ExitStack() as stack:
        with ranks.sync_errors():
            device = request.settings.get("device")
            workspace = (
                stack.enter_context(open_workspace(path, device))
                if ranks.is_main
                else Workspace(path, device)
            )
            dataset = _open(source, workspace, request)
            model = workspace.model
            front_end = front_end_for(model, dataset.images, lessons=True)
            attach_process_group(model, ranks)
            held_out = (
                None if test is None else replace(source, data=test, split="test", label=None)
            )
            exam = PeriodicEvaluation(held_out, model) if held_out else None
            count = ranks.size * len(dataset)  # each rank keeps a copy, perhaps on one disk
            scratch = path.resolve().parent
            spool = stack.enter_context(open_spool(scratch, count, front_end.read([])))
        ranks.agree(_outline(model), f"start from different models; all must see the same {path}")
        sample = spot_check(dataset) if ranks.size > 1 else []
        found = len(dataset), front_end.spec, sample
        ranks.agree(found, f"find different images in {source.data}")
        if exam:
            ranks.agree(len(exam.dataset), f"find different images in {test}")
        shuffle = not dataset.ordered if shuffle is None else shuffle
        spool = spool if all(ranks.gather(spool is not None)) else None
        job = Job(source, dataset, front_end, spool, epochs, shuffle)
        ranks.agree(job.fingerprint, f"find different images in {source.data}")
        if exam:
            exam.read(front_end, job.ids)

        # A batch system signals every process, and torchrun then passes the signal on again.
        signals = stack.enter_context(deferred_signals(second_is_urgent=ranks.size == 1))
        known_events = len(model.events_)
        signal, done = _train(workspace, job, exam, signals, ranks)
        if signal:
            print_events(model.events_[known_events:], as_json)
            terminal.note(f"Stopped and saved at image {done:,}. The same command goes on.")
            exit_all_ranks(ranks, 128 + signal)
        model.flush()
        accuracy = exam.evaluate() if exam else None
        save_on_main_rank(workspace, ranks, fingerprint=None, done=None)
    print_events(model.events_[known_events:], as_json)
    print_saved(f"Learned {counted(len(job.rows), 'image')}.", model, path, as_json)
    if exam:
        exam.print_result(accuracy)
    advise(model, job)


def _open(source: Source, workspace: Workspace, request: ModelRequest) -> Dataset:
    """Also gives the workspace a model."""
    model = request.saved_or_named(workspace)
    dataset = source.open(labelled=model is None or isinstance(model, Classifier))
    if model is None:
        model = request.default(labelled=dataset.labels is not None)
    workspace.model, dataset = model, source.labelled_for(model, dataset)
    if isinstance(model, Classifier) and dataset.labels is not None:
        check_learnable(dataset.labels.tolist(), model.classes_.tolist(), source.data)
    return dataset


def _outline(model: Any) -> tuple[object, ...]:
    return model.method, model.settings, model.n_seen_, model.events_


def _train(
    workspace: Workspace,
    job: Job,
    exam: PeriodicEvaluation | None,
    signals: list[int],
    ranks: ProcessGroup,
) -> tuple[int, int]:
    """Offer what is left of `job`. Returns the signal that stopped any rank, or 0, and where."""
    model, done = workspace.model, workspace.resume(job.fingerprint)
    if done:
        terminal.note(f"Going on from image {done:,}, where the same command was stopped.")
    elif "fingerprint" in workspace.notes:
        terminal.note("An earlier command was stopped part-way; what it learned is kept.")
    with (
        workspace.one_change(),
        workspace.one_lesson(),
        terminal.progress("Learning", len(job), done) as advance,
    ):
        for block, labels in job.parts(model.settings["seed"], done):
            model.partial_fit(block, labels)
            done += len(block)
            advance(len(block))
            if exam:
                exam.evaluate_if_due(done - len(block), done, len(job))
            wishes = ranks.gather((signals[0] if signals else 0, workspace.timer.is_due()))
            signal, due = map(max, zip(*wishes, strict=True))
            if signal or due:
                save_on_main_rank(workspace, ranks, fingerprint=job.fingerprint, done=done)
            if signal:
                return signal, done
    return 0, done
