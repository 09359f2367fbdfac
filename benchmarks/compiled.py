"""Whether `torch.compile` pays for itself on the `cpu` presets' networks, from a cold cache."""

import os
import tempfile
from typing import Any

import torch
from common import feeder, record, seconds, split_cifar100

import everlearn

IMAGES = 1280
ROUNDS = 7


def compile_networks(model: Any) -> None:
    if isinstance(model, everlearn.CUDOS):
        networks = model._model.networks
        networks.encode = torch.compile(networks.encode)
        networks.decode = torch.compile(networks.decode)
    else:
        network = model._trainer._network
        network.features = torch.compile(network.features)


def measure(method: str, data: everlearn.datasets.Dataset) -> None:
    plain, compiled = (everlearn.create(method, device="cpu") for _ in range(2))
    feeds = [feeder(model, data, IMAGES) for model in (plain, compiled)]
    for feed in feeds:
        feed()
    compile_networks(compiled)
    first = seconds(feeds[1])
    times = (
        torch.tensor([[seconds(feed) for feed in feeds] for _ in range(ROUNDS)]).median(0).values
    )
    usual, with_compiler = times.tolist()
    start_up, gain = first - with_compiler, usual - with_compiler
    figures = {
        "speed_up": usual / with_compiler,
        "start_up_seconds": start_up,
        "images_to_break_even": round(IMAGES * start_up / gain) if gain > 0 else None,
    }
    record("compiled", method, figures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        for name in ("varigrow", "cudos"):
            measure(name, split_cifar100()[0][0])
