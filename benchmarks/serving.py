"""What the server's benchmarks share: a real `everlearn serve` process, and a lean client."""

import http.client
import json
import multiprocessing
import os
import secrets
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

File = tuple[str, bytes]

CAMERAS = 8
_BOUNDARY = "everlearn-benchmark-boundary"
_TOKEN = secrets.token_hex()
_BEARER = {"Authorization": f"Bearer {_TOKEN}"}
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        *("everlearn._cli.app", "everlearn._cli.serve", "everlearn._varigrow.model"),
        *("everlearn._research.bench.provenance", "everlearn.datasets"),  # what the scripts import
        *("scipy.cluster.hierarchy", "scipy.stats"),  # and what is imported late
    ]
)


class RefusedError(Exception):
    pass


class Client:
    """One kept-alive connection. It shares the machine with the server, so it does little."""

    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)

    def get(self, path: str) -> Any:
        self._connection.request("GET", path, headers=_BEARER)
        return self._answer()

    def post(self, path: str, files: Sequence[File], label: str | None = None) -> Any:
        parts = [(f'name="files"; filename="{name}"', content) for name, content in files]
        parts += [('name="label"', label.encode())] if label else []
        body = b"".join(
            f"--{_BOUNDARY}\r\nContent-Disposition: form-data; {head}\r\n\r\n".encode()
            + content
            + b"\r\n"
            for head, content in parts
        )
        headers = {**_BEARER, "Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"}
        self._connection.request("POST", path, body + f"--{_BOUNDARY}--\r\n".encode(), headers)
        return self._answer()

    def _answer(self) -> Any:
        response = self._connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise RefusedError(f"{response.status}: {content!r}")
        return json.loads(content)


def _serve(arguments: list[str], token: str) -> None:
    from everlearn._cli.app import main

    os.environ["EVERLEARN_TOKEN"] = token
    sys.argv = ["everlearn", "serve", *arguments]
    main()


@contextmanager
def server(model: Path, *options: str) -> Iterator[tuple[BaseProcess, int]]:
    """The process and its port. It forks from one that has imported Everlearn, to start quickly."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = ["--model", str(model), "--port", str(port), *options]
    process = _processes.Process(target=_serve, args=(arguments, _TOKEN))
    process.start()
    try:
        while not _is_healthy(port):
            if not process.is_alive():
                raise RuntimeError("the server did not start")
            time.sleep(0.05)
        yield process, port
    finally:
        process.kill()
        process.join()


def _is_healthy(port: int) -> bool:
    try:
        return bool(Client(port).get("/health"))
    except ConnectionError:
        return False
