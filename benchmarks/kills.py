"""Kill `everlearn learn` at random moments, run it again, and compare with an unbroken run.

Each run is forked from this process, so that no kill is wasted on importing torch. It saves
after every 32 images, so that many kills fall inside a save. Linux only.
"""

import argparse
import multiprocessing
import os
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from common import record
from PIL import Image

import everlearn
import everlearn._cli.learn
from everlearn._cli import app, job
from everlearn._storage import model_file
from everlearn._workspace.workspace import Workspace

PHASE = 500


def write_stream(root: Path) -> Path:
    """A manifest of images that change and then change back."""
    rng, lines = np.random.default_rng(0), ["path,label"]
    for number in range(3 * PHASE):
        pixels, label = rng.integers(0, 70, (12, 12), np.uint8), rng.integers(2)
        pixels[3 * label :][:3] += 150
        image = 255 - pixels if number // PHASE == 1 else pixels
        Image.fromarray(image).save(root / f"{number}.png")
        lines.append(f"{number}.png,{label}")
    (root / "stream.csv").write_text("\n".join(lines))
    return root / "stream.csv"


def learn(data: Path, model: Path, method: str, kill_after: float | None = None) -> int | None:
    """The exit status."""

    def work() -> None:
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        Workspace.is_due = lambda _: True
        job.IMAGES_PER_CALL = 32
        options = f"--method {method} --set width=0.125 --device cpu".split()
        app.app(["learn", str(data), "--model", str(model), *options])

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join(kill_after)
    if process.is_alive():
        process.kill()
        process.join()
    return process.exitcode


def state_of(model: Path) -> str:
    if not model.exists():
        return "before_the_first_save"
    try:
        return "part_way" if model_file.read(model)[0]["unfinished"] else "after_the_last_save"
    except everlearn.EverlearnError:
        return "unreadable"


def kills(data: Path, method: str, count: int) -> dict[str, int]:
    whole, rng = data.with_name(f"{method}-whole"), np.random.default_rng(0)
    # torch imports more of itself at the first step; here that is paid once.
    everlearn.create(method, device="cpu").partial_fit(np.zeros((2, 8, 8)), [0, 1]).flush()
    start = time.perf_counter()
    learn(data, whole, method)
    duration = time.perf_counter() - start
    tally = Counter(kills=0, unreadable=0, same_as_unbroken=0, inside_a_save=0)
    while tally["kills"] < count:
        model = Path(tempfile.mkdtemp(dir=data.parent)) / "model"
        if learn(data, model, method, rng.uniform(0, duration)) != -signal.SIGKILL:
            continue
        tally.update(["kills", state := state_of(model)])
        tally["inside_a_save"] += any(model.parent.glob(".*.part"))
        if state != "after_the_last_save":
            learn(data, model, method)
        tally["same_as_unbroken"] += model.read_bytes() == whole.read_bytes()
    return {**tally, "events_in_the_stream": len(model_file.read_header(whole)["events"])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=25, help="for each method")
    count = parser.parse_args().kills
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        manifest = write_stream(Path(folder))
        for method in ("varigrow", "cudos"):
            record("kills", method, kills(manifest, method, count))
