"""Real ranks that meet on loopback. They fork from a server that has imported torch, for speed."""

import multiprocessing
import os
import socket
import sys
from pathlib import Path

import torch

from everlearn._cli.app import main
from tests.cli.conftest import Outcome

_SECONDS = 60
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["everlearn._cli.learn", "everlearn._cli.follow", "pytest"])


def launch(line, *hooks, ranks=2, expect=0, environment=()):
    """Run a command line on each rank, after calling each hook with the rank's number."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    meeting |= {"WORLD_SIZE": str(ranks), **dict(environment)}
    team = [_processes.Process(target=_rank, args=(n, meeting, line, hooks)) for n in range(ranks)]
    try:
        for process in team:
            process.start()
        for process in team:
            process.join(_SECONDS)
        outcomes = [
            Outcome(process.exitcode, Path(f"{n}.out").read_text(), Path(f"{n}.err").read_text())
            for n, process in enumerate(team)
        ]
    finally:
        for process in filter(lambda process: process.is_alive(), team):
            process.kill()
    expected = expect if isinstance(expect, list) else [expect] * ranks
    assert [outcome.status for outcome in outcomes] == expected, outcomes
    return outcomes


def _rank(rank, meeting, line, hooks):
    for descriptor, suffix in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{rank}.{suffix}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    os.environ.update(meeting, RANK=str(rank), LOCAL_RANK=str(rank))
    torch.set_num_threads(1)
    for hook in hooks:
        hook(rank)
    sys.argv = ["everlearn", *line.split(), "--device", "cpu"]
    main()
