"""Real processes, bound to loopback only."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from everlearn._research.bench import runners

pytestmark = pytest.mark.usefixtures("recipe")

BENCH = "bench bars.toml --threads 1 --method varigrow --method own_learners:"


def scores(folder):
    runs = json.loads(Path(folder, "results.json").read_text())["runs"]
    return {(run["name"], run["seed"]): (run["scores"], run["events"]) for run in runs}


@pytest.mark.slow
@pytest.mark.release
def test_jobs_give_the_same_scores_and_outlive_a_dead_process(run):
    line = [sys.executable, "-m", "everlearn", *f"{BENCH}Fatal --out pool --jobs 2".split()]
    finished = subprocess.run(line, capture_output=True, text=True)
    assert finished.returncode == 1
    assert "Fatal, seed 0, failed: ChildProcessError" in finished.stderr
    run("bench bars.toml --threads 1 --out alone")
    pooled = scores("pool")
    assert pooled.pop(("own_learners:Fatal", 1))
    assert pooled == scores("alone")


@pytest.mark.release
def test_a_cluster_that_loses_a_worker_gives_the_local_scores(run):
    distributed = pytest.importorskip("distributed")
    line = f"{BENCH}KillsItsFirstWorker --method own_learners:Fragile"
    run(f"{line} --out local", expect=1)
    Path("armed").touch()
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        outcome = run(f"{line} --out remote --scheduler {cluster.scheduler_address}", expect=1)
    assert Path("fired").exists()
    assert "1 run failed" in outcome.err
    assert len(scores("remote")) == 5
    assert scores("remote") == scores("local")


def test_a_scheduler_that_does_not_answer_is_named(run, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(runners, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        outcome = run(f"bench bars.toml --out out --scheduler {address}", expect=2)
    assert f"cannot reach a Dask scheduler at {address}" in outcome.err
