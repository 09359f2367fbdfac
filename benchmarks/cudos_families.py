"""CUDOS with its defaults on three families of scenes, with each factor in turn as the new one.

The new factor has one level in the first phase, and all the others in the second. No boundary is
told. Finished runs are skipped, and `--table` prints what is recorded.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import record, recorded

import everlearn
from everlearn._core.seeds import shuffled_rows
from everlearn._research.bench.encoder_exam import EncoderExam
from everlearn._research.datasets.rooms import ROOM_FACTORS
from everlearn._research.datasets.scenes import FAMILIES
from everlearn._research.streams.phases import load_phase

FACTORS = {"rooms": ROOM_FACTORS} | {name: family.factors for name, family in FAMILIES.items()}
IMAGES, SIDE = 48_000, 32
COLUMNS = ("mig", "leak", "new_factor_accuracy", "old_loss_change", "reuse.scale", "worst_reuse")


def run(family: str, factor: str, seed: int, settings: dict[str, Any], out: Path | None) -> dict:
    # As in the paper, the walls of a room stay red; or its floor, if the walls are what changes.
    fixed = {"wall_hue": [0], "floor_hue": [0]} if family == "rooms" else {}
    fixed.pop("wall_hue" if factor == "wall_hue" else "floor_hue", None)
    levels = ([0], [*range(1, FACTORS[family][factor])])
    phases = [load_phase(family, fixed | {factor: kept}, SIDE, None, IMAGES) for kept in levels]
    channels = np.shape(phases[0].exam.images)[3]
    model = everlearn.CUDOS(seed=seed, channels=channels, **settings)
    exam, start = EncoderExam([phase.exam for phase in phases], bool(out)), time.process_time()
    for phase in phases:
        model.partial_fit(phase.train.images[shuffled_rows(len(phase.train), IMAGES, seed)])
        exam.evaluate(model)
    seconds = time.process_time() - start
    if out:
        (out / f"{family}-{factor}-{seed}.png").write_bytes(exam.figures["traversals-2.png"])
    scores = exam.scores(thorough=False)
    kept = {name: value for name, value in scores.items() if not name.startswith("r2")}
    return {"contexts": model.n_contexts_, **kept, "cpu_seconds": seconds}


def table() -> None:
    """The mean over seeds of each split, and then the worst split and the mean of all."""
    splits: dict[str, list[list[float]]] = {}
    for name, figures in recorded("cudos_families").items():
        row = [figures.get(column, np.nan) for column in COLUMNS]
        splits.setdefault(name.rpartition(", seed")[0], []).append(row)
    means = {name: np.mean(rows, 0) for name, rows in sorted(splits.items())}
    usual = np.array([row for name, row in means.items() if "=" not in name])
    worst = np.where([0, 1, 0, 1, 0, 0], np.nanmax(usual, 0), np.nanmin(usual, 0))
    print("| Family, new factor | Seeds |", " | ".join(COLUMNS), "|")
    for name, row in (means | {"Worst": worst, "Mean": np.nanmean(usual, 0)}).items():
        print(f"| {name} | {len(splits.get(name, ()))} |", *(f"{value:.3f} |" for value in row))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FACTORS, default=[*FACTORS])
    parser.add_argument("--factors", nargs="+", help="by default, all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[22])
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=JSON", help="settings")
    parser.add_argument("--pictures", type=Path, help="a folder for the traversals")
    parser.add_argument("--table", action="store_true")
    given = parser.parse_args()
    settings = {name: json.loads(value) for name, value in (s.split("=") for s in given.set)}
    for seed in [] if given.table else given.seeds:
        for family in given.families:
            for factor in (f for f in FACTORS[family] if f in (given.factors or [f])):
                name = ", ".join([family, factor, *given.set, f"seed {seed}"])
                if name not in recorded("cudos_families"):
                    figures = run(family, factor, seed, settings, given.pictures)
                    record("cudos_families", name, figures)
    table()
