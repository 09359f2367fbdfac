import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import everlearn
from everlearn._cli import learn
from everlearn._storage import lock
from tests.helpers import there_and_back

COMMAND = "learn stream.npz --epochs 2 --set width=0.25 --model"

KILLED_WHILE_SAVING = """
import os, signal
from everlearn._cli import app, learn
learn._SECONDS_BETWEEN_SAVES = 0
syncs = iter(range(6, -1, -1))
os.fsync = lambda _: next(syncs) or os.kill(os.getpid(), signal.SIGKILL)
app.main()
"""


@pytest.fixture
def uninterrupted(run):
    images, labels = there_and_back()
    np.savez("stream.npz", images=images, labels=labels)
    run(f"{COMMAND} whole")
    return Path("whole").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_same_command_finishes(run, uninterrupted, monkeypatch, number):
    def parts_then_signal(job, seed, done):
        for count, part in enumerate(parts(job, seed, done)):
            if count == 6:
                os.kill(os.getpid(), number)
            yield part

    parts = learn._Job.parts
    with monkeypatch.context() as patch:
        patch.setattr(learn._Job, "parts", parts_then_signal)
        run(f"{COMMAND} m", expect=128 + number)
    assert everlearn.load("m").n_seen_ == 1200 + 2 * 256
    assert "Going on from image 1,712" in run(f"{COMMAND} m").err
    assert Path("m").read_bytes() == uninterrupted


def test_a_kill_in_the_middle_of_a_save_loses_nothing(run, uninterrupted):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, *COMMAND.split(), "m"])
    assert killed.returncode == -signal.SIGKILL
    assert everlearn.load("m").n_seen_ == 3 * 256
    assert list(Path().glob(".m.*.part"))
    run(f"{COMMAND} m")
    assert Path("m").read_bytes() == uninterrupted
    assert not list(Path().glob(".m.*.part"))


def test_a_second_writer_is_refused(run, uninterrupted):
    with lock.exclusive(Path("whole")):
        assert "in use" in run(f"{COMMAND} whole", expect=2).err
    assert Path("whole").read_bytes() == uninterrupted
