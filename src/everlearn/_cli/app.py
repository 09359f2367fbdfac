"""The commands and their arguments. Each imports its work late, so that `--help` is quick."""

import warnings
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from everlearn._cli import terminal
from everlearn._cli.heap import collect_garbage_seldom, keep_freed_memory
from everlearn._core.errors import EverlearnError, is_out_of_memory, reason
from everlearn._core.extras import require
from everlearn._core.version import __version__
from everlearn._registry import methods

_CLOSED_PIPE_STATUS = 141  # what a shell shows for any other tool

app = typer.Typer(
    help="Learn from a changing stream of images, with no task boundaries.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="Class folders, a flat folder, a CSV or JSON table, an .npz, or a data set's name: "
        "mnist, fashion-mnist, cifar10, cifar100, digits, rooms.",
    ),
]
Model = Annotated[Path, typer.Option(metavar="FILE", help="The model file.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="The model file.")]
DataDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where to look first for a named data set.")
]
Split = Annotated[str, typer.Option(help="train or test, where DATA has both.")]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
SkipBad = Annotated[
    bool, typer.Option("--skip-bad", help="List unreadable images and go on without them.")
]
PathColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="The column of a table that names the images.")
]
LabelColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="The column of a table that holds the labels.")
]
Speed = Annotated[
    str | None, typer.Option(help="fast, balanced or best, for a new pretrained model.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A setting of a new model. Repeatable."),
]
Precision = Annotated[
    float | None,
    typer.Option(metavar="P", help="Mark answers for review, so that P of the rest are right."),
]
Webhook = Annotated[
    str | None, typer.Option(metavar="URL", help="Post each alarm and each new group there.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _print_version(asked: bool) -> None:
    if asked:
        terminal.result(f"everlearn {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to put pictures and models.")
    ] = Path("everlearn-demo"),
) -> None:
    """Teach, notice, name and report, on data that needs no download."""
    from everlearn._cli.demo import run_demo

    run_demo(out, lambda arguments: app(arguments, standalone_mode=False))


@app.command()
def learn(
    data: Data,
    model: Model,
    method: Annotated[
        str | None,
        typer.Option(
            help=f"One of {', '.join(methods())}. By default varigrow with labels, else cudos."
        ),
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="Give all of DATA this one label.")
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, help="Passes over DATA.")] = 1,
    seed: Annotated[int | None, typer.Option(help="Seed of a new model.")] = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            help="Network of a new model: small, or a pretrained one. By default "
            "facebook/dinov2-small for photographs."
        ),
    ] = None,
    speed: Speed = None,
    assignments: Assignments = None,
    shuffle: Annotated[
        bool | None,
        typer.Option(help="By default class folders are shuffled, and other DATA keeps its order."),
    ] = None,
    test: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="Labelled images to score a classifier on as it learns."),
    ] = None,
    split: Split = "train",
    data_dir: DataDir = None,
    device: Device = None,
    skip_bad: SkipBad = False,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep learning from files as they arrive in a folder.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print events as JSON lines.")] = False,
) -> None:
    """Create a model from DATA, or continue one."""
    from everlearn._cli.choices import ModelRequest, gather_settings
    from everlearn._cli.inputs import Source
    from everlearn._cli.learn import LearnOptions, run_learn

    flags = {"seed": seed, "backbone": backbone, "speed": speed, "device": device}
    run_learn(
        Source(data, split, data_dir, skip_bad, path_column, label_column, label),
        model,
        lambda: ModelRequest(method, gather_settings(assignments or [], **flags)),
        LearnOptions(epochs, shuffle, as_json, test, follow),
    )


@app.command()
def predict(
    data: Data,
    model: Model,
    out: Annotated[
        Path | None, typer.Option(metavar="CSV", help="By default, standard output.")
    ] = None,
    unknown_rate: Annotated[
        float | None,
        typer.Option(
            metavar="R", help="Add the column unknown, which flags about R of the known images."
        ),
    ] = None,
    precision: Precision = None,
    maps: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write each image with its unusual places coloured."),
    ] = None,
    split: Split = "test",
    data_dir: DataDir = None,
    device: Device = None,
    skip_bad: SkipBad = False,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
) -> None:
    """Write path, label, confidence and novelty for each image."""
    from everlearn._cli.answers import run_predict
    from everlearn._cli.inputs import Source

    source = Source(data, split, data_dir, skip_bad, path_column, label_column)
    run_predict(source, model, out, device, unknown_rate, precision, maps)


@app.command()
def watch(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="Images as for predict, a video, or a live camera: rtsp://..., http://..., "
            "tcp://..., udp://... or /dev/video0.",
        ),
    ],
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Normal is what this model has learned.")
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="DATA", help="Normal images, in place of a model.")
    ] = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            help="For --reference: patches, or a pretrained model. By default "
            "facebook/dinov2-small for photographs."
        ),
    ] = None,
    false_alarm_every: Annotated[
        int | None,
        typer.Option(metavar="N", min=100, help="Images between false alarms; 10,000 by default."),
    ] = None,
    every: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Take one frame of video this often.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep watching files as they arrive in a folder.")
    ] = False,
    camera: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where DATA is from. Each has its own test.")
    ] = None,
    webhook: Webhook = None,
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Go on from this file, and keep it current.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="HTML", help="A page to write.")] = None,
    groups: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Copy each new kind of image into a folder.")
    ] = None,
    fail_on_drift: Annotated[
        bool, typer.Option("--fail-on-drift", help="Exit with status 3 after an alarm.")
    ] = False,
    shuffle: Annotated[
        bool | None,
        typer.Option(help="By default class folders are shuffled, and other DATA keeps its order."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print alarms as JSON lines.")] = False,
    split: Split = "test",
    data_dir: DataDir = None,
    device: Device = None,
    skip_bad: SkipBad = False,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
) -> None:
    """Check unlabelled images, a video or a live camera for change. The model is not changed."""
    from everlearn._cli.inputs import Source
    from everlearn._cli.watch import run_watch
    from everlearn._cli.watch_state import Origin
    from everlearn._cli.watcher import Outputs

    source = Source(data, split, data_dir, skip_bad, path_column, label_column)
    normal = None if reference is None else replace(source, data=reference, split="train")
    origin = Origin(model, normal, backbone, false_alarm_every, every, device)
    outputs = Outputs(state, report, groups, webhook, as_json, fail_on_drift)
    run_watch(source, camera, origin, outputs, follow, shuffle)


@app.command()
def alarms(
    state: Annotated[Path, typer.Argument(metavar="STATE", help="The file of watch --state.")],
    accept: Annotated[
        int | None, typer.Option(metavar="ID", help="Make this alarm's change the new normal.")
    ] = None,
    close: Annotated[
        int | None, typer.Option(metavar="ID", help="Say that its cause was mended.")
    ] = None,
    reopen: Annotated[
        int | None, typer.Option(metavar="ID", help="Undo --accept or --close.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print alarms as JSON lines.")] = False,
) -> None:
    """List the alarms of a watch, or accept or close one, even while it runs."""
    from everlearn._cli.watch_alarms import run_alarms

    run_alarms(state, {"accept": accept, "close": close, "reopen": reopen}, as_json)


@app.command()
def encode(
    data: Data,
    model: Model,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .npy or .csv file.")],
    split: Split = "test",
    data_dir: DataDir = None,
    device: Device = None,
    skip_bad: SkipBad = False,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
) -> None:
    """Write each image's latent code, or the fixed features that a classifier reads."""
    from everlearn._cli.answers import run_encode
    from everlearn._cli.inputs import Source

    run_encode(
        Source(data, split, data_dir, skip_bad, path_column, label_column), model, out, device
    )


@app.command()
def evaluate(
    model: Model,
    data: Annotated[
        str | None,
        typer.Argument(metavar="[DATA]", help="Test images. Without them, lessons are held out."),
    ] = None,
    as_json: Json = False,
    split: Split = "test",
    data_dir: DataDir = None,
    device: Device = None,
    skip_bad: SkipBad = False,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
) -> None:
    """Score a model: accuracy, or reconstruction and factors."""
    from everlearn._cli.evaluate import run_evaluate, run_quality
    from everlearn._cli.inputs import Source

    if data is None:
        run_quality(model, as_json, device)
    else:
        source = Source(data, split, data_dir, skip_bad, path_column, label_column)
        run_evaluate(source, model, as_json, device)


class _TakesPairs(TyperCommand):
    """Typer cannot repeat an option of two values, so each value gets the option before it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled, rest = [], iter(args)
        for word in rest:
            pair = [*islice(rest, 2)] if word == "--rename" else []
            spelled += [f"{word}={name}" for name in pair] or [word]
        return super().parse_args(ctx, spelled)


@app.command(cls=_TakesPairs)
def edit(
    model: File,
    forget: Annotated[
        list[str] | None, typer.Option(metavar="LABEL", help="Remove a class. Repeatable.")
    ] = None,
    unlearn: Annotated[
        str | None, typer.Option(metavar="DATA", help="Take back what learn DATA taught.")
    ] = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD NEW", help="Rename a class, or merge it into one. Repeatable."),
    ] = None,
    undo: Annotated[
        int, typer.Option("--undo", count=True, help="Take back the last change. Repeatable.")
    ] = 0,
    redo: Annotated[
        int, typer.Option("--redo", count=True, help="Make an undone change again. Repeatable.")
    ] = 0,
    history: Annotated[
        bool, typer.Option("--history", help="List the changes that stand, oldest first.")
    ] = False,
    drop_undo: Annotated[
        bool,
        typer.Option("--drop-undo", help="Erase the history, with all that was removed."),
    ] = False,
    suspects: Annotated[
        bool, typer.Option("--suspects", help="List taught images whose labels look wrong, as CSV.")
    ] = False,
    split: Split = "train",
    data_dir: DataDir = None,
    skip_bad: SkipBad = False,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
) -> None:
    """Correct what a model was taught, or undo changes."""
    from everlearn._cli.edit import Asked, Corrections, run_edit
    from everlearn._cli.inputs import Source

    reading = split, data_dir, skip_bad, path_column, label_column
    wrong = None if unlearn is None else Source(unlearn, *reading)
    asked = Asked(undo, redo, drop_undo, suspects, history)
    run_edit(model, Corrections(forget or [], wrong, rename or []), asked)


@app.command()
def rebuild(
    model: File,
    backbone: Annotated[str | None, typer.Option(help="patches, or a pretrained model.")] = None,
    speed: Annotated[str | None, typer.Option(help="fast, balanced or best.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Another setting. Repeatable."),
    ] = None,
) -> None:
    """Learn a model's stored pictures again with other settings. It can be undone."""
    from everlearn._cli.choices import gather_settings
    from everlearn._cli.edit import run_rebuild

    run_rebuild(model, gather_settings(assignments or [], backbone=backbone, speed=speed))


@app.command()
def inspect(
    model: File,
    as_json: Json = False,
) -> None:
    """Show what a model has seen, and the changes that it found."""
    from everlearn._cli.summary import run_inspect

    run_inspect(model, as_json)


@app.command()
def report(
    source: Annotated[
        Path, typer.Argument(metavar="MODEL_OR_RUN", help="A model file, or a folder from bench.")
    ],
    out: Annotated[Path, typer.Option(metavar="HTML", help="The page to write.")],
    test: Annotated[
        str | None,
        typer.Option(
            metavar="DATA", help="Images to score the model on; labelled for a classifier."
        ),
    ] = None,
    split: Split = "test",
    data_dir: DataDir = None,
    skip_bad: SkipBad = False,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
) -> None:
    """Write one page, which works offline, on what changed."""
    from everlearn._cli.inputs import Source
    from everlearn._cli.report import run_report

    reading = split, data_dir, skip_bad, path_column, label_column
    run_report(source, out, None if test is None else Source(test, *reading))


@app.command()
def serve(
    model: Model,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines call it.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    backbone: Annotated[
        str | None,
        typer.Option(help="Start a new model on this, such as facebook/dinov2-small."),
    ] = None,
    speed: Speed = None,
    assignments: Assignments = None,
    unknown_rate: Annotated[
        float, typer.Option(metavar="R", help="The share of known images to call unknown.")
    ] = 0.05,
    precision: Precision = None,
    webhook: Webhook = None,
    false_alarm_every: Annotated[
        int,
        typer.Option(metavar="N", min=100, max=10**12, help="Images between false alarms."),
    ] = 10_000,
    keep: Annotated[
        int, typer.Option(metavar="N", min=100, max=100_000, help="Images to keep for review.")
    ] = 5000,
    state: Annotated[
        bool, typer.Option(help="Keep them, and the monitor, on disk in FILE.serve.")
    ] = True,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Only answer and watch, by the latest FILE.")
    ] = False,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Let in any program on this machine. Loopback only.")
    ] = False,
    device: Device = None,
) -> None:
    """Answer, learn and watch over HTTP, with a page to review what is new."""
    for module in ("fastapi", "uvicorn", "python_multipart", "prometheus_client"):
        require(module, "serve", "serve")
    from everlearn._cli.choices import ModelRequest, gather_settings
    from everlearn._cli.serve import run_serve
    from everlearn._server.service import Options

    settings = gather_settings(assignments or [], backbone=backbone, speed=speed, device=device)
    on_disk = state and not read_only
    options = Options(keep, on_disk, unknown_rate, false_alarm_every, read_only, precision, webhook)
    run_serve(model, ModelRequest(None, settings), host, port, options, has_token=not no_token)


@app.command()
def export(
    model: File,
    out: Annotated[Path | None, typer.Option(metavar="ONNX", help="The graph to write.")] = None,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder for the taught pictures.")
    ] = None,
    unknown_rate: Annotated[
        float | None,
        typer.Option(
            metavar="R", help="The share of known images to call unknown.", show_default="0.05"
        ),
    ] = None,
    precision: Annotated[
        float | None,
        typer.Option(
            metavar="P", help="Add the output review; about P of the other answers are right."
        ),
    ] = None,
) -> None:
    """Write a model as an ONNX graph that runs without Everlearn, or its taught pictures."""
    from everlearn._cli.export import run_export

    run_export(model, out, images, unknown_rate, precision)


def _list_recipes(asked: bool) -> None:
    if asked:
        from everlearn._research.bench.recipe import read_document, shipped_files

        terminal.table([(name, read_document(name)[1]["title"]) for name in shipped_files()])
        raise typer.Exit


@app.command()
def bench(
    recipe: Annotated[
        str, typer.Argument(metavar="RECIPE", help="A name from --list, or a TOML file.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The result folder.")],
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A row, a method, or module:Class. Repeatable."),
    ] = None,
    seeds: Annotated[str | None, typer.Option(metavar="0,1,2", help="The seeds to run.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="For every method that has it."),
    ] = None,
    fraction: Annotated[float | None, typer.Option(help="Multiply the stream's length.")] = None,
    validation: Annotated[
        bool, typer.Option("--validation", help="Score on held-out training images, to tune on.")
    ] = False,
    data_dir: DataDir = None,
    jobs: Annotated[int, typer.Option(min=1, help="Runs at a time.")] = 1,
    threads: Annotated[int | None, typer.Option(min=1, help="Threads for each run.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Send the runs to a Dask cluster.")
    ] = None,
    _list: Annotated[
        bool,
        typer.Option("--list", callback=_list_recipes, is_eager=True, help="List named recipes."),
    ] = False,
) -> None:
    """Run methods times seeds on a stream, and make the tables. Resumes."""
    from everlearn._cli.bench import BenchOptions, Machines, run_bench

    choices = BenchOptions(method or [], seeds, assignments or [], fraction, validation)
    run_bench(recipe, out, choices, Machines(data_dir, jobs, threads, scheduler))


def main() -> None:
    keep_freed_memory()
    collect_garbage_seldom()
    terminal.outlive_closed_pipes()
    try:
        with warnings.catch_warnings():
            terminal.show_warnings_as_notes()
            app(prog_name="everlearn")
    except SystemExit as stop:
        if terminal.is_unread() and not stop.code:
            raise SystemExit(_CLOSED_PIPE_STATUS) from None
        raise
    except Exception as error:
        if is_out_of_memory(error):
            terminal.note(f"error: out of memory ({reason(error):.200}); no saved file is harmed")
        elif isinstance(error, EverlearnError | OSError):
            terminal.note(f"error: {error}")
        else:
            raise
        terminal.drop_unwritten()
        raise SystemExit(2) from None
