import csv
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from sklearn.datasets import load_sample_image

from tests.backbones import save_backbone
from tests.helpers import bars, small, write_classes

MANUAL = Path(__file__).parents[2] / "docs" / "export.md"


@pytest.mark.slow
def test_the_manuals_example_gives_what_predict_does(run, monkeypatch, capsys):
    """In int8, with no transformers, from parts of a photograph in several sizes and forms."""
    save_backbone("int8", Path("dinov2"))
    monkeypatch.setitem(sys.modules, "transformers", None)
    write_classes(Path("pets"), bars(120), ["cat", "dog"])
    run("learn pets --model model.safetensors --backbone dinov2 --set image_size=16")
    flags = "--unknown-rate 0.2 --precision 0.8"
    written = run(f"export model.safetensors --out model.onnx {flags}").out
    assert "(N, 16, 16, 3) to probabilities, novelty, map, unknown, review" in written
    assert b"DynamicQuantizeMatMul" in Path("model.onnx").read_bytes()

    photograph, turned = Image.fromarray(load_sample_image("china.jpg")), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    photograph.save("pets/cat/turned.jpg", exif=turned)
    for size, mode in [((9, 7), "RGB"), ((40, 10), "L"), ((90, 150), "P")]:
        photograph.resize(size).convert(mode).save(f"pets/cat/{mode}.png")
    table = run(f"predict pets --model model.safetensors {flags}").out
    rows = list(csv.DictReader(table.splitlines()))
    monkeypatch.setattr(sys, "argv", ["classify.py", *(row["path"] for row in rows)])
    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], {})
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [line[:2] for line in printed] == [[row["path"], row["label"]] for row in rows]
    confidences = [float(row["confidence"]) for row in rows]
    assert [float(line[2]) for line in printed] == pytest.approx(confidences, abs=1e-3)
    raised = [[flag for flag in ("unknown", "review") if row[flag] == "true"] for row in rows]
    assert [line[3:] for line in printed] == raised
    assert [] in raised
    assert ["unknown", "review"] in raised


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--out x --unknown-rate 1", "between 0 and 1"),
        ("--out x --unknown-rate nan", "between 0 and 1"),
        ("--out x --precision 99", "between 0 and 1"),
        ("--images x --precision 0.9", "give --out"),
    ],
)
def test_bad_rates_are_refused(run, words, complaint):
    small("varigrow", backbone="vectors").partial_fit(np.eye(4), [0, 0, 1, 1]).save("model")
    assert complaint in run(f"export model {words}", expect=2).err
    assert not Path("x").exists()


def test_what_cannot_be_exported_is_refused(run):
    small("er-ace").partial_fit(*bars(4)).save("other")
    small("varigrow").save("untrained")
    assert "this is er-ace" in run("export other --out x", expect=2).err
    assert "seen no image" in run("export untrained --out x", expect=2).err
    assert "overwrite" in run("export other --out ./other", expect=2).err
    assert "missing" in run("export missing --out x", expect=2).err
    assert not Path("x").exists()
