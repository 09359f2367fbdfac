"""How cost moves with experts, pruning and stream length, and how fast the commands start."""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from common import feeder, paired_ratio, record, seconds, split_cifar100

import everlearn
from everlearn._learners.varigrow.expert import Expert

SHORT_STREAM = 6000
STREAM_SCRIPT = """
import json, pathlib, re, sys, time
import everlearn
data, model = everlearn.datasets.load("mnist"), everlearn.create(sys.argv[1], device="cpu")
start = time.perf_counter()
for first in range(0, int(sys.argv[2]), 100):
    model.partial_fit(data.images[first : first + 100], data.labels[first : first + 100])
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(json.dumps([time.perf_counter() - start, int(peak) / 1024]))
"""


def pruning() -> None:
    phases, exam = split_cifar100()
    many, masked, prune = everlearn.VariGrow(device="cpu"), [], Expert.prune

    def keep_a_masked_copy(expert: Expert) -> None:
        masked.append(copy.deepcopy(expert))
        prune(expert)

    with mock.patch.object(Expert, "prune", keep_a_masked_copy):
        for phase in phases:
            many.partial_fit(phase.images, phase.labels)
        many.flush()._experts[-1].prune()

    pruned, images = many._experts, exam.images[:1024]
    sizes = [
        sum(p.numel() for e in each for p in e.network.parameters()) for each in (masked, pruned)
    ]

    def predict_masked() -> np.ndarray:
        with mock.patch.object(many, "_features", masked_features):
            return many.predict(images)

    def masked_features(chunk: np.ndarray) -> object:
        pixels = many._pixels(chunk)
        return torch.cat([e.features(pixels)[:, e.masks[-1].bool()] for e in masked], dim=1)

    agreement = np.mean(many.predict(images) == predict_masked())
    ratio = paired_ratio(predict_masked, lambda: many.predict(images), rounds=7)
    figures = {"ratio": ratio, "same_answers": agreement, "parameters": sizes}
    record("scaling", "prediction time, masked over pruned", figures)


def experts() -> None:
    phases, _ = split_cifar100()
    one, many = everlearn.VariGrow(device="cpu"), everlearn.VariGrow(device="cpu")
    one.partial_fit(phases[-1].images[:2048], phases[-1].labels[:2048])
    for phase in phases:
        many.partial_fit(phase.images[:1024], phase.labels[:1024])
    ratio = paired_ratio(feeder(many, phases[-1], 512), feeder(one, phases[-1], 512), rounds=9)
    figures = {"ratio": ratio, "experts": [many.n_contexts_, one.n_contexts_]}
    record("scaling", "step time, 10 experts over 1", figures)


def length() -> None:
    def run(method: str, count: int) -> list[float]:
        command = [sys.executable, "-c", STREAM_SCRIPT, method, str(count)]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    for method in ("varigrow", "cudos"):
        before, long, after = (run(method, n * SHORT_STREAM) for n in (1, 10, 1))
        time, memory = np.divide(long, np.mean([before, after], axis=0))
        figures = {
            "time": time,
            "peak_memory": memory,
            "long_seconds": long[0],
            "long_mib": long[1],
        }
        record("scaling", f"ten times the stream, {method}", figures)


def startup() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.safetensors"
        everlearn.CUDOS().partial_fit(np.zeros((64, 32, 32, 3), np.uint8)).save(model)
        for arguments in (["--help"], ["inspect", model]):
            command = [Path(sys.executable).with_name("everlearn"), *arguments]
            times = [
                seconds(lambda c=command: subprocess.run(c, check=True, capture_output=True))
                for _ in range(9)
            ]
            record("scaling", f"everlearn {arguments[0]}", {"seconds": np.median(times)})


if __name__ == "__main__":
    measures = {"pruning": pruning, "experts": experts, "length": length, "startup": startup}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=measures, action="append")
    for name in parser.parse_args().only or measures:
        measures[name]()
