"""How time and peak memory grow from 10,000 to 100,000 files, or one-image calls. Linux only."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import record
from PIL import Image

SHORT, CLASSES, SIDE = 10_000, 10, 32
# Start-up is left out of the time, where it would flatter the ratio.
MEASURED = """
import json, pathlib, re, sys, time
import numpy, everlearn
from everlearn._cli import answers, app, heap, learn
heap.keep_freed_memory()
start = time.process_time()
{work}
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(json.dumps([time.process_time() - start, int(peak) / 1024]))
"""
COMMAND = "app.app(sys.argv[1:], standalone_mode=False)"
CALLS = """
model, rng = everlearn.create(sys.argv[1], width=0.06, device="cpu"), numpy.random.default_rng(0)
for number in range(int(sys.argv[2])):
    model.partial_fit(rng.integers(0, 256, (1, 8, 8), numpy.uint8), [number % 10])
model.save(sys.argv[3])
"""


def measure(work: str, *arguments: object) -> list[float]:
    command = [sys.executable, "-c", MEASURED.format(work=work), *map(str, arguments)]
    finished = subprocess.run(command, check=True, capture_output=True, text=True)
    return json.loads(finished.stdout.splitlines()[-1])


def growth(short: list[float], long: list[float]) -> dict[str, object]:
    time, memory = np.divide(long, short)
    seconds, mib = zip(short, long, strict=True)
    return {"time": time, "peak_memory": memory, "cpu_seconds": seconds, "mib": mib}


def write_folder(root: Path, count: int) -> Path:
    """Hard links to a thousand pictures, which cost the reader as much as copies would."""
    rng = np.random.default_rng(0)
    files = [root / str(number % CLASSES) / f"image{number}.png" for number in range(count)]
    for number, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        if number >= 1000:
            file.hardlink_to(files[number % 1000])
            continue
        pixels = rng.integers(0, 64, (SIDE, SIDE, 3), np.uint8)
        pixels[3 * (number % CLASSES) :][:3] += 150
        Image.fromarray(pixels).save(file, compress_level=0)
    return root


def files(scratch: Path) -> None:
    folders = [write_folder(scratch / f"files{count}", count) for count in (SHORT, 10 * SHORT)]
    tiny = ("--set", "width=0.06", "--set", "batch_size=128", "--device", "cpu")
    runs = [measure(COMMAND, "learn", f, "--model", f"{f}.model", *tiny) for f in folders]
    record("folders", "ten times the files, learn", growth(*runs))
    options = ("--model", f"{folders[0]}.model", "--out", scratch / "out.csv")
    runs = [measure(COMMAND, "predict", folder, *options) for folder in folders]
    record("folders", "ten times the files, predict", growth(*runs))


def calls(scratch: Path) -> None:
    for method in ("varigrow", "cudos"):
        models = {count: scratch / f"{method}{count}" for count in (SHORT, 10 * SHORT)}
        figures = growth(*(measure(CALLS, method, count, path) for count, path in models.items()))
        figures["file_bytes"] = [path.stat().st_size for path in models.values()]
        record("folders", f"ten times the one-image calls, {method}", figures)


if __name__ == "__main__":
    measures = {"files": files, "calls": calls}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=measures, action="append")
    for name in parser.parse_args().only or measures:
        with tempfile.TemporaryDirectory() as folder:
            measures[name](Path(folder))
