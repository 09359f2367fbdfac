"""Whether the server loses a lesson when it is killed, and whether it grows as it runs.

    python benchmarks/serve_endurance.py kills [100]
    python benchmarks/serve_endurance.py memory [100000]

Both use small patch features and drawn images, no two alike, so that the server's own work is
most of what runs.
"""

import http.client
import io
import itertools
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from common import record
from PIL import Image
from serving import CAMERAS, Client, File, server

import everlearn
from everlearn._server.folder import state_folder

SIDE, CLASSES = 16, 4
LESSON = 3
_numbers = itertools.count()


def drawn(kind: int) -> File:
    """Noise with a bright bar, whose place is the class."""
    number, file = next(_numbers), io.BytesIO()
    pixels = np.random.default_rng(number).integers(0, 70, (SIDE, SIDE, 3), np.uint8)
    pixels[kind * SIDE // CLASSES :][: SIDE // CLASSES] += 150
    Image.fromarray(pixels).save(file, "BMP")
    return f"{number}.bmp", file.getvalue()


def new_model(folder: str, memory_size: int) -> Path:
    kinds, path = [*range(CLASSES)] * 50, Path(folder, "model.safetensors")
    model = everlearn.VariGrow(backbone="patches", width=0.5, memory_size=memory_size)
    model.partial_fit([drawn(kind)[1] for kind in kinds], [*map(str, kinds)]).flush().save(path)
    return path


def kills(count: int = 100) -> None:
    """Each acknowledged image is looked up among the lessons, by name."""
    acknowledged: dict[str, str] = {}
    rng, first_lesson = np.random.default_rng(0), threading.Event()
    lost, torn, unacknowledged, in_save, answered = set(), 0, 0, 0, []

    def keep_sending(port: int, teaches: bool) -> None:
        client = Client(port)
        with suppress(OSError, http.client.HTTPException):
            for kind in iter(lambda: int(rng.integers(CLASSES)), None):
                if teaches:
                    files = [drawn(kind) for _ in range(LESSON)]
                    client.post("/learn", files, str(kind))
                    acknowledged.update({name: str(kind) for name, _ in files})
                    first_lesson.set()
                else:
                    client.post("/predict", [drawn(kind)])

    with tempfile.TemporaryDirectory() as folder:
        path = new_model(folder, memory_size=2000)
        for number in range(count):
            with server(path, "--keep", "300") as (process, port), ThreadPoolExecutor(4) as pool:
                answered.append(Client(port).get("/status")["n_answered"])
                first_lesson.clear()
                started = time.monotonic()
                senders = [pool.submit(keep_sending, port, n < 2) for n in range(4)]
                first_lesson.wait(60)
                time.sleep(rng.uniform(0, 1.5) * (time.monotonic() - started))  # a lesson or two
                process.kill()
            for sender in senders:
                sender.result()
            in_save += any(Path(folder).rglob("*.part"))
            held = {
                each.source: each.label for each in everlearn.load(path).lessons() if each.source
            }
            lost |= {name for name in acknowledged if held.get(name) != acknowledged[name]}
            torn += len(held) % LESSON > 0
            unacknowledged = len(held.keys() - acknowledged.keys()) // LESSON
            print(f"kill {number + 1}: {len(lost)} of {len(acknowledged)} images lost", flush=True)
    figures = {
        "kills": count,
        "during_a_save": in_save,
        "acknowledged_lessons": len(acknowledged) // LESSON,
        "lost_images": len(lost),
        "files_with_part_of_a_lesson": torn,
        "saved_but_not_acknowledged": unacknowledged,
        "answered": answered[-1],
    }
    record("serve", "kills", figures)


def resident_mib(pid: int | None) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 2**20


def memory(count: int = 100_000) -> None:
    """One image a request, from 16 clients. Each 1,000 hold a lesson and a look at the page."""

    def send(port: int, requests: range) -> None:
        client, rng = Client(port), np.random.default_rng(requests.start)
        for number in requests:
            kind = int(rng.integers(CLASSES))
            if number % 1000 == 0:
                client.post("/learn", [drawn(kind)], str(kind))
            elif number % 1000 == 500:
                client.get("/inbox" if number % 5000 == 500 else "/overview")
            else:
                client.post(f"/predict?camera={number % CAMERAS}", [drawn(kind)])

    resident, disk, step = [], [], count // 20
    with (
        tempfile.TemporaryDirectory() as folder,
        server(path := new_model(folder, memory_size=200)) as (process, port),
        ThreadPoolExecutor(16) as pool,
    ):
        for start in range(0, count, step):
            shares = [range(start + n, start + step, 16) for n in range(16)]
            list(pool.map(send, itertools.repeat(port), shares))
            status = Client(port).get("/status")
            resident.append(resident_mib(process.pid))
            disk.append(sum(file.stat().st_size for file in state_folder(path).iterdir()) / 2**20)
            print(f"{start + step:,} requests: {resident[-1]:.0f} MiB", flush=True)
    figures = {"requests": count, "alarms": len(status["events"]), "every": step}
    record("serve", "memory", {**figures, "resident_mib": resident, "disk_mib": disk})


if __name__ == "__main__":
    {"kills": kills, "memory": memory}[sys.argv[1]](*map(int, sys.argv[2:]))
