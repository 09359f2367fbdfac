"""`everlearn edit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from everlearn._cli import terminal
from everlearn._cli.answers import load_fitted
from everlearn._cli.inputs import Source, check_learnable, front_end_for, match_labels
from everlearn._cli.summary import print_saved
from everlearn._cli.tables import write_csv
from everlearn._core.errors import FileError, InputError
from everlearn._core.wording import counted
from everlearn._learner.internals import class_counts
from everlearn._varigrow.model import VariGrow
from everlearn._workspace.workspace import Workspace, open_workspace


class Corrections(NamedTuple):
    """Made in this order, so that labels mean the classes as they were before any rename."""

    forget: Sequence[str]
    unlearn: Source | None
    rename: Sequence[str]
    """Old and new names in turn."""


def run_edit(
    path: Path, corrections: Corrections, undo: bool, drop_undo: bool, suspects: bool
) -> None:
    if sum([any(corrections) or drop_undo, undo, suspects]) != 1:
        raise InputError(
            "give --undo alone, --suspects alone, "
            "or any of --forget, --unlearn, --rename and --drop-undo"
        )
    if len(corrections.rename) % 2:
        raise InputError("--rename takes two labels, OLD and NEW")
    if suspects:  # it only reads, so it needs no lock
        found = _correctable(load_fitted(path, None), path).suspects()
        rows = [(s.source, s.label, s.suggested, round(s.score, 6)) for s in found]
        write_csv(None, ("path", "label", "suggested", "score"), rows)
        return
    if not path.exists():
        raise FileError(f"cannot read model {path}: there is no such file")
    with open_workspace(path) as workspace:
        if undo:
            workspace.undo()
            print_saved("Undid the last change.", workspace.model, path)
        if any(corrections):
            _correct(workspace, corrections, keeps_undo=not drop_undo)
        elif drop_undo:
            workspace.drop_undo()
    if drop_undo:
        terminal.result(f"{path} has no undo copy now.")


def _correct(workspace: Workspace, corrections: Corrections, *, keeps_undo: bool) -> None:
    model, deeds = _correctable(workspace.model, workspace.path), []
    with workspace.editing():
        for label in match_labels(corrections.forget, model.classes_.tolist()):
            model.forget(label)
            deeds.append(f"Forgot {label}.")
        if corrections.unlearn:
            deeds.append(_unlearn(model, corrections.unlearn))
        for names in zip(corrections.rename[::2], corrections.rename[1::2], strict=True):
            classes = model.classes_.tolist()
            old, new = match_labels(names, classes)
            check_learnable([old, new], classes, "--rename")
            model.rename(old, new)
            merged = len(model.classes_) < len(classes)
            deeds.append(f"Merged {old} into {new}." if merged else f"Renamed {old} to {new}.")
    if not keeps_undo:
        workspace.drop_undo()
    elif corrections.forget or corrections.unlearn:
        terminal.note(f"{workspace.undo_copy} still holds those images; --drop-undo deletes it.")
    print_saved(" ".join(deeds), model, workspace.path)


def _unlearn(model: VariGrow, source: Source) -> str:
    data = source.read_all(source.open_for(model), front_end_for(model))
    assert data.labels is not None
    check_learnable(data.labels.tolist(), model.classes_.tolist(), source.data)
    before = sum(class_counts(model).values())
    model.unlearn(data.images, data.labels.tolist())
    removed = before - sum(class_counts(model).values())
    return f"Unlearned {removed:,} of {counted(len(data), 'image')}."


def _correctable(model: Any, path: Path) -> VariGrow:
    if not isinstance(model, VariGrow):
        raise InputError(f"{path} is a {model.method} model; only varigrow can be corrected")
    return model
