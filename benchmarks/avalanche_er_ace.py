"""Train Avalanche's ER-ACE on a stream file and print one JSON line.

Runs in Avalanche's own environment, so it imports nothing from Everlearn.
`peers.py` writes the stream file and starts this script.
"""

import argparse
import json
import time

import avalanche
import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import _make_taskaware_classification_dataset
from avalanche.models import SlimResNet18
from avalanche.training.supervised import ER_ACE
from torchvision.transforms import v2

MEAN, STD = (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)
NORMALISE = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
AUGMENT = v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip(), NORMALISE])


def as_tensor(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()


def experience(images: np.ndarray, labels: np.ndarray) -> object:
    pairs = torch.utils.data.TensorDataset(as_tensor(images), torch.from_numpy(labels))
    return _make_taskaware_classification_dataset(
        pairs, transform=AUGMENT, targets=labels.tolist(), task_labels=0
    )


@torch.no_grad()
def accuracy(model: torch.nn.Module, images: np.ndarray, labels: np.ndarray) -> float:
    model.eval()
    guesses = [model(NORMALISE(part)).argmax(1) for part in as_tensor(images).split(250)]
    return float((torch.cat(guesses).numpy() == labels).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream")
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    torch.manual_seed(arguments.seed)
    stream = dict(np.load(arguments.stream))
    steps = [stream["steps"] == step for step in np.unique(stream["steps"])]
    benchmark = benchmark_from_datasets(
        train=[experience(stream["images"][rows], stream["labels"][rows]) for rows in steps]
    )
    model = SlimResNet18(100)
    strategy = ER_ACE(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=arguments.learning_rate),
        criterion=torch.nn.CrossEntropyLoss(),
        mem_size=2000,
        batch_size_mem=arguments.batch_size,
        train_mb_size=arguments.batch_size,
        evaluator=None,
    )
    step_seconds = []
    for step in benchmark.train_stream:
        start = time.perf_counter()
        strategy.train(step, num_workers=0)
        step_seconds.append(time.perf_counter() - start)
    result = {
        "accuracy": accuracy(model, stream["test_images"], stream["test_labels"]),
        "step_seconds": step_seconds,
        "avalanche": avalanche.__version__,
        "torch": torch.__version__,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
