"""`everlearn export`."""

from pathlib import Path
from typing import Any

from everlearn._cli import terminal
from everlearn._cli.tables import write_csv
from everlearn._core.errors import InputError, explained
from everlearn._core.wording import counted
from everlearn._learner.trust import check_share
from everlearn._registry import load_learner
from everlearn._storage.stored import learner_of
from everlearn._varigrow.choice import keeping_lessons
from everlearn._workspace.taught_pictures import COLUMNS, TABLE, taught_pictures


def run_export(
    path: Path,
    out: Path | None,
    images: Path | None,
    unknown_rate: float | None,
    precision: float | None,
) -> None:
    if not (out or images):
        raise InputError("give --out for an ONNX graph, or --images for the taught pictures")
    for name, share, usual in (
        ("--unknown-rate", unknown_rate, 0.05),
        ("--precision", precision, 0.99),
    ):
        if share is not None:
            check_share(share, name, usual)
            if not out:
                raise InputError(f"{name} is for the graph; give --out")
    model = load_learner(path, device="cpu")
    if images:
        _write_pictures(model, images)
    if out:
        _write_graph(model, path, out, unknown_rate, precision)


def _write_pictures(model: Any, folder: Path) -> None:
    """They are their owner's alone, as the lessons are."""
    learner, rows = keeping_lessons(learner_of(model)), []
    with explained(f"write the pictures to {folder}"):
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; old pictures would mix with these")
        for row, content in taught_pictures(learner):
            if content:
                (file := folder / row[0]).parent.mkdir(0o700, parents=True, exist_ok=True)
                file.touch(0o600)
                file.write_bytes(content)
                rows.append(row)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / TABLE).touch(0o600)
    write_csv(folder / TABLE, COLUMNS, rows)
    terminal.result(
        f"Wrote {counted(len(rows), 'picture')} to {folder}, and their sources to {TABLE}."
    )
    if small := len(rows) - learner.n_whole_pictures():
        terminal.note(
            f"For {counted(small, 'image')} from before the lessons began there was only a "
            "thumbnail; teach the originals again to keep their pictures."
        )
    if lacking := sum(learner.class_counts().values()) - len(rows):
        terminal.note(f"{counted(lacking, 'image')} from before the lessons began had no picture.")


def _write_graph(
    model: Any, path: Path, out: Path, unknown_rate: float | None, precision: float | None
) -> None:
    from everlearn._export.export import export  # which imports torch

    if out.exists() and out.samefile(path):
        raise InputError(f"--out would overwrite the model {path}")
    try:
        exported = export(model, out, unknown_rate, precision)
    except InputError as error:
        raise InputError(f"cannot export {path}: {error}") from error
    shape = model.image_shape_
    takes = f"uint8 (N, {', '.join(map(str, shape))})" if shape else "float32 (N, D)"
    terminal.result(
        f"Wrote {out} ({exported.size / 1e6:.1f} MB): {takes} to {', '.join(exported.outputs)}."
    )
    terminal.result(f"Under onnxruntime it differs from the library by {exported.gap:.0e} at most.")
