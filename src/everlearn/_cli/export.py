"""`everlearn export`."""

from pathlib import Path

from everlearn._cli import terminal
from everlearn._core.errors import InputError
from everlearn._export.export import export
from everlearn._learner.internals import front_end_of, is_pretrained
from everlearn._registry import load_learner


def run_export(path: Path, out: Path) -> None:
    model = load_learner(path, device="cpu")
    if out.exists() and out.samefile(path):
        raise InputError(f"--out would overwrite the model {path}")
    try:
        exported = export(model, out)
    except InputError as error:
        raise InputError(f"cannot export {path}: {error}") from error
    shape = model.image_shape_
    takes = f"uint8 (N, {', '.join(map(str, shape))})" if shape else "float32 (N, D)"
    terminal.result(
        f"Wrote {out} ({exported.size / 1e6:.1f} MB): {takes} to {' and '.join(exported.outputs)}."
    )
    terminal.result(f"Under onnxruntime it differs from the library by {exported.gap:.0e} at most.")
    if is_pretrained(model) and front_end_of(model).record()["backbone"]["precision"] == "int8":
        terminal.note(
            "That is with the backbone in float32. Where predict runs it in 8 bits, "
            "probabilities can differ by a few hundredths."
        )
