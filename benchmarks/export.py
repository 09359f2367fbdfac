"""An export against `predict`, from files, by the script in docs/export.md: that page's figures.

Set EVERLEARN_FEATURE_CACHE, so that the lessons are encoded only once.
"""

import argparse
import csv
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from common import record, seconds
from PIL import Image

import everlearn

MANUAL = Path(__file__).parents[1] / "docs" / "export.md"
ASKED, PRECISION = 200, 0.99
SIZES = [(96, 128), (640, 480), (1920, 1080), (3024, 4032)]


def split(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled."""
    rows = [line.split(", ") for line in (folder / f"{name}.txt").read_text().splitlines()]
    rows = [rows[k] for k in np.random.default_rng(0).permutation(len(rows))]
    return np.array([folder / row[0] for row in rows]), np.array([int(row[1]) for row in rows])


def taught(folder: Path) -> everlearn.VariGrow:
    """In nine steps, so that it grows."""
    (files, labels), model = split(folder, "train"), everlearn.VariGrow()
    for step in np.random.default_rng(0).permutation(81).reshape(9, 9):
        rows = np.isin(labels, step)
        model.partial_fit([*files[rows]], labels[rows]).flush()
    return model


def output_of(*words: object) -> list[str]:
    ran = subprocess.run([sys.executable, *map(str, words)], check=True, stdout=subprocess.PIPE)
    return ran.stdout.decode().splitlines()


def compared(file: Path, folder: Path) -> dict[str, Any]:
    """Every fifth photograph is saved again at another size."""
    Path("asked").mkdir()
    for k, path in enumerate(split(folder, "test")[0][:ASKED]):
        if k % 5:
            Path(f"asked/{k}.jpg").write_bytes(path.read_bytes())
        else:
            Image.open(path).resize(SIZES[k // 5 % len(SIZES)]).save(f"asked/{k}.jpg")
    command, flags = ("-m", "everlearn"), ("--unknown-rate", 0.05, "--precision", PRECISION)
    took = seconds(lambda: output_of(*command, "export", file, "--out", "model.onnx", *flags))
    own = [*csv.DictReader(output_of(*command, "predict", "asked", "--model", file, *flags))]
    script = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[0]
    given = [line.split() for line in output_of("-c", script, *(row["path"] for row in own))]
    pairs = [*zip(own, given, strict=True)]
    figures = {
        "megabytes": Path("model.onnx").stat().st_size / 1e6,
        "experts": len(everlearn.load(file).describe()["experts"]),
        "export_seconds": took,
        "same_label": sum(row["label"] == line[1] for row, line in pairs),
        "confidence_gap": max(abs(float(row["confidence"]) - float(x[2])) for row, x in pairs),
    }
    for flag in ("unknown", "review"):
        figures[flag] = sum(row[flag] == "true" for row in own)
        figures[f"same_{flag}"] = sum((row[flag] == "true") == (flag in x[3:]) for row, x in pairs)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the Grocery Store data set")
    parser.add_argument("model", type=Path, help="taught and saved here, unless it exists")
    folder, file = (path.absolute() for path in vars(parser.parse_args()).values())
    if not file.exists():
        taught(folder).save(file)
    with TemporaryDirectory() as scratch, chdir(scratch):
        figures = compared(file, folder)
    record("export", "grocery", figures)
