"""The server's throughput against the library's, and its latency while it learns.

    EVERLEARN_DATA=... python benchmarks/serve_speed.py [balanced|fast] [SECONDS]

Clients send one Office-Caltech photograph a request, as 8 cameras, and run on the server's machine.
No image is sent twice, since the backbone remembers recent ones.
"""

import io
import os
import sys
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import record
from PIL import Image
from serving import CAMERAS, Client, File, server

import everlearn

CLIENTS, ROUNDS, LESSON = 16, 3, 8
TAUGHT = 300
RATE_AT_MOST = {"balanced": 100, "fast": 300}


def variants(paths: list[Path], count: int) -> deque[File]:
    """Each pass over the photographs is compressed a little differently."""
    files: deque[File] = deque()
    for number in range(count):
        path, file = paths[number % len(paths)], io.BytesIO()
        Image.open(path).convert("RGB").save(file, "JPEG", quality=90 - number // len(paths))
        files.append((f"{path.parent.name}/{path.name}", file.getvalue()))
    return files


def load(port: int, files: deque[File], clients: int, seconds: float) -> tuple[float, list[float]]:
    """Images a second, with the monitor's work on them done, and the time of each request."""
    started = time.perf_counter()

    def ask(number: int) -> list[float]:
        client, waits = Client(port), []
        while (sent := time.perf_counter()) < started + seconds:
            client.post(f"/predict?camera={number % CAMERAS}", [files.popleft()])
            waits.append(time.perf_counter() - sent)
        return waits

    with ThreadPoolExecutor(clients) as pool:
        waits = [wait for own in pool.map(ask, range(clients)) for wait in own]
    Client(port).get("/status")
    return len(waits) / (time.perf_counter() - started), waits


def teach_until(stop: threading.Event, port: int, files: deque[File]) -> int:
    """One lesson after another, with no pause. Returns how many."""
    client, lessons = Client(port), 0
    while not stop.is_set():
        label = files[-1][0].split("/")[0]
        lesson = [file for file in reversed(files.copy()) if file[0].startswith(label)][:LESSON]
        for file in lesson:
            files.remove(file)
        client.post("/learn", lesson, label)
        lessons += 1
    return lessons


def latency(
    port: int, files: deque[File], lessons: deque[File], clients: int, seconds: float
) -> dict:
    quiet, stop = load(port, files, clients, seconds)[1], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        teaching = pool.submit(teach_until, stop, port, lessons)
        try:
            learning = load(port, files, clients, seconds)[1]
        finally:
            stop.set()
    Client(port).get("/status")
    before, during = (1000 * float(np.percentile(waits, 95)) for waits in (quiet, learning))
    figures = {"p95_ms": before, "p95_learning_ms": during, "ratio": during / before}
    return {**figures, "requests": [len(quiet), len(learning)], "lessons": teaching.result()}


def main(speed: str = "balanced", seconds: float = 6) -> None:
    paths = sorted(Path(os.environ["EVERLEARN_DATA"], "office-caltech").glob("*/*/*"))
    paths = [paths[row] for row in np.random.default_rng(0).permutation(len(paths))]
    taught, lessons, rest = paths[:TAUGHT], variants(paths[TAUGHT:900], 600), paths[900:]
    files = variants(rest, round(RATE_AT_MOST[speed] * seconds * (ROUNDS + 4)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        model = everlearn.VariGrow(backbone="facebook/dinov2-small", speed=speed)
        model.partial_fit(taught, [each.parent.name for each in taught]).flush().save(path)
        os.environ.pop("EVERLEARN_FEATURE_CACHE", None)
        predictor, rates = everlearn.load(path).predictor(), []
        with server(path) as (_, port):
            load(port, files, CLIENTS, 1)
            for _ in range(ROUNDS):
                same = [content for _, content in files]
                served, waits = load(port, files, CLIENTS, seconds)
                started = time.perf_counter()
                predictor.answer(same[: len(waits)])
                rates.append((served, len(waits) / (time.perf_counter() - started)))
            served, library = np.median(rates, axis=0).tolist()
            share = float(np.median([top / bottom for top, bottom in rates]))
            figures = {"served_per_s": served, "library_per_s": library, "share": share}
            record("serve", f"throughput, {speed}", figures)
            for clients in (CLIENTS, 1):
                figures = latency(port, files, lessons, clients, 1.5 * seconds)
                record("serve", f"latency, {speed}, {clients} at a time", figures)


if __name__ == "__main__":
    main(*sys.argv[1:2], *map(float, sys.argv[2:3]))
