"""The figures in docs/results.md, at default settings. Finished runs are skipped."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import accuracy, record, recorded
from PIL import Image
from scipy import ndimage
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

import everlearn
from everlearn import datasets
from everlearn._metrics.factors import information
from everlearn._metrics.reconstruction import squared_errors
from everlearn._streams.splits import class_split, floor_split, shuffled_rows

Figures = dict[str, Any]

PHASE = 2000
PIXEL_ORDER = np.random.default_rng(0).permutation(28 * 28)
SHIFTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda x: x,
    "inverted": np.invert,
    "turned 90": partial(np.rot90, axes=(1, 2)),
    "turned 45": partial(ndimage.rotate, angle=45, axes=(1, 2), reshape=False, order=1),
    "turned 15": partial(ndimage.rotate, angle=15, axes=(1, 2), reshape=False, order=1),
    "mirrored": lambda x: x[:, :, ::-1],
    "permuted": lambda x: x.reshape(len(x), -1)[:, PIXEL_ORDER].reshape(x.shape),
    "blurred": partial(ndimage.gaussian_filter, sigma=(0, 1, 1, 0)),
}


def split(name: str, seed: int) -> Figures:
    model, test = everlearn.VariGrow(seed=seed), datasets.load(name, "test")
    for phase in class_split(datasets.load(name), range(10), steps=5):
        model.partial_fit(phase.images, phase.labels)
    figures = {"accuracy": accuracy(model.flush(), test), "experts": model.n_contexts_}
    model._settings = model._settings.model_copy(update={"prediction": "mixture"})
    return {**figures, "mixture_accuracy": accuracy(model, test)}


def folders(seed: int) -> Figures:
    train, test = datasets.load("mnist"), datasets.load("mnist", "test")
    rows = [np.flatnonzero(train.labels == digit)[:600] for digit in range(10)]
    parts = {"low": train.select(np.ravel(rows[:5])), "high": train.select(np.ravel(rows[5:]))}
    with tempfile.TemporaryDirectory() as root:
        for name, part in {**parts, "test": test}.items():
            for number, (image, label) in enumerate(zip(part.images, part.labels, strict=True)):
                Path(root, name, str(label)).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image[..., 0]).save(Path(root, name, str(label), f"{number}.png"))

        def command(*arguments: str) -> bytes:
            line = [sys.executable, "-m", "everlearn", *arguments, "--model", "model"]
            return subprocess.run(line, cwd=root, check=True, capture_output=True).stdout

        for name in parts:
            command("learn", name, f"--seed={seed}")
        return {"accuracy": json.loads(command("evaluate", "test", "--json"))["accuracy"]}


def shifts(method: str, seed: int) -> Figures:
    """MNIST, a shifted MNIST, then MNIST again, in the published order and with the same labels."""
    data, found = datasets.load("mnist").select(slice(3 * PHASE * (seed + 1))), {}
    data = data.select(slice(-3 * PHASE, None))
    for name, shift in SHIFTS.items():
        images = data.images.copy()
        images[PHASE:-PHASE] = shift(images[PHASE:-PHASE])
        model = everlearn.create(method, seed=seed).partial_fit(images, data.labels).flush()
        found[name] = [f"{e.kind} at {e.sample}: {' '.join(e.causes)}" for e in model.events_]
    return found


def error(model: everlearn.CUDOS, images: np.ndarray) -> float:
    return float(squared_errors(images, model.inverse_transform(model.transform(images))).mean())


def floors(seed: int) -> Figures:
    red, coloured = floor_split(32)
    model = everlearn.CUDOS(seed=seed).partial_fit(
        red.images[shuffled_rows(len(red), 64_000, seed)]
    )
    old, before = model.active_dims_[0], error(model, red.images)
    scale = KNeighborsRegressor().fit(model.transform(red.images)[:, old], red.factors[:, 3])
    model.partial_fit(coloured.images[shuffled_rows(len(coloured), 48_000, seed)]).flush()
    codes = model.transform(coloured.images)
    floor = information(codes, coloured.factors)[:, 0]
    new = sorted(set(model.active_dims_[-1]) - set(old))
    return {
        "contexts": model.n_contexts_,
        "dimensions": [len(old), len(new)],
        "floor_in_best_new": floor[new].max(initial=0),
        "floor_in_worst_old": floor[old].max(),
        "scale_reuse_r2": scale.score(codes[:, old], coloured.factors[:, 3]),
        "red_error": [before, error(model, red.images)],
    }


def clothes(seed: int) -> Figures:
    fashion, digits = datasets.load("fashion-mnist").images, datasets.load("mnist").images
    exam = datasets.load("fashion-mnist", "test").images
    model = everlearn.CUDOS(seed=seed).partial_fit(fashion)
    before = error(model, exam)
    model.partial_fit(digits).flush()
    examples = np.concatenate([digits[:5000], fashion[:5000]]).reshape(10_000, -1) / 255
    judge = LogisticRegression(max_iter=1000).fit(examples, np.arange(10_000) >= 5000)
    drawn = model.sample(1000, context=0).reshape(1000, -1) / 255
    return {
        "contexts": model.n_contexts_,
        "clothes_error": [before, error(model, exam)],
        "drawn_as_clothes": judge.predict(drawn).mean(),
    }


EXPERIMENTS: dict[str, Callable[[int], Figures]] = {
    "folders": folders,
    "split-mnist": partial(split, "mnist"),
    "split-fashion-mnist": partial(split, "fashion-mnist"),
    "shifts-varigrow": partial(shifts, "varigrow"),
    "shifts-cudos": partial(shifts, "cudos"),
    "floors": floors,
    "clothes": clothes,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=EXPERIMENTS, action="append")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for seed in range(arguments.seeds):
        for name in arguments.only or EXPERIMENTS:
            if (key := f"{name}, seed {seed}") not in recorded("quality"):
                record("quality", key, EXPERIMENTS[name](seed))
