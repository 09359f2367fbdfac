import csv
import re
import sys
from pathlib import Path

import pytest

from tests.backbones import save_backbone
from tests.helpers import bars, small, write_classes

MANUAL = Path(__file__).parents[2] / "docs" / "export.md"


@pytest.mark.slow
def test_the_manuals_example_gives_what_predict_does(run, monkeypatch, capsys):
    pytest.importorskip("onnxruntime")
    save_backbone("vit", Path("vit"))
    write_classes(Path("pets"), bars(24), ["cat", "dog"])
    run("learn pets --model model.safetensors --backbone vit --set image_size=16")
    run("learn pets --model model.safetensors --backbone ./vit")
    assert "(N, 16, 16, 3) to probabilities" in run("export model.safetensors --out model.onnx").out
    rows = list(csv.DictReader(run("predict pets --model model.safetensors").out.splitlines()))

    monkeypatch.setattr(sys, "argv", ["classify.py", *(row["path"] for row in rows)])
    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], {})
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [line[:2] for line in printed] == [[row["path"], row["label"]] for row in rows]
    confidences = [float(row["confidence"]) for row in rows]
    assert [float(line[2]) for line in printed] == pytest.approx(confidences, abs=1e-3)


def test_what_cannot_be_exported_is_refused(run):
    small("er-ace").partial_fit(*bars(4)).save("other")
    small("varigrow").save("untrained")
    assert "this is er-ace" in run("export other --out x", expect=2).err
    assert "seen no image" in run("export untrained --out x", expect=2).err
    assert "overwrite" in run("export other --out ./other", expect=2).err
    assert "missing" in run("export missing --out x", expect=2).err
    assert not Path("x").exists()
