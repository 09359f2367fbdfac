"""`watch` on a line: live cameras, the webhook, and decisions on alarms."""

import os
import signal
import subprocess
import sys
import threading
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import everlearn
from everlearn._cli import watch_decisions, watch_webhook
from everlearn._core.lock import exclusive
from everlearn._data import live
from tests.cli.test_watch import IMAGES, LABELS, NOON, alarms, contents, write_frames
from tests.helpers import bars
from tests.streams import Camera
from tests.webhooks import SECRET, Receiver, wait_until


@pytest.fixture(autouse=True)
def state(run):
    everlearn.Monitor().fit(*bars(200)).save("s")


def statuses(run):
    return [alarm["status"] for alarm in alarms(run("alarms s --json"))]


def test_each_camera_has_its_own_alarms_which_can_be_decided_and_reopened(run):
    assert run("alarms s").out == "No alarms.\n"
    write_frames("left", IMAGES)
    write_frames("right", bars(60, seed=5)[0])
    first = run("watch left --state s --camera <left>").out
    assert run("watch right --state s --camera right").out.endswith("found no change.\n")
    (alarm,) = alarms(run("alarms s --json"))
    id_, time = alarm["id"], datetime.fromtimestamp(alarm["time"])
    assert (alarm["camera"], alarm["time"]) == ("<left>", NOON + id_ - 1)
    assert first.startswith(f"Alarm {id_} at {time}, camera <left>\n")
    assert f"{id_}  {time}  <left>  open    A new kind" in run("alarms s").out

    assert run(f"alarms s --accept {id_}").out == f"Accepted alarm {id_}.\n"
    assert (statuses(run), everlearn.load("s").changed_) == (["accepted"], False)
    assert "already accepted" in run(f"alarms s --close {id_}", 2).err
    run(f"alarms s --reopen {id_}")
    assert (statuses(run), everlearn.load("s").changed_) == (["open"], True)
    assert alarms(run(f"alarms s --close {id_} --json"))[0]["status"] == "closed"


def test_a_decision_that_nobody_takes_up_is_withdrawn(run, monkeypatch):
    monkeypatch.setattr(watch_decisions, "_PATIENCE", 0.05)
    with exclusive(Path("s")):
        assert "s is in use" in run("alarms s --close 1", 2).err
    assert not [*Path().glob("*decisions")]


def test_the_webhook_hears_once_of_each_alarm_and_group_even_if_it_was_down(run, monkeypatch):
    write_frames("inbox", IMAGES[:140])
    with Receiver(usual=503) as receiver:
        watch = f"watch inbox --state s --camera left --webhook {receiver.url}"
        with monkeypatch.context() as patch:
            patch.setattr(watch_webhook, "_PATIENCE", 0)
            first = run(watch)
        assert "2 messages left for the next run" in first.err
    with Receiver() as receiver:
        write_frames("inbox", IMAGES[140:], 140)
        assert (
            "webhook"
            not in run(f"watch inbox --state s --camera left --webhook {receiver.url}").err
        )
    alarm, group = receiver.taken
    assert (alarm["kind"], alarm["id"]) == ("alarm", everlearn.load("s").events_[0].sample)
    assert (alarm["camera"], alarm["source"], alarm["time"][:13]) == (
        "left",
        "inbox",
        "2023-11-15T12",
    )
    assert (group["kind"], group["camera"], group["size"]) == (
        "group",
        "left",
        (LABELS[:140] == 6).sum(),
    )
    assert SECRET not in f"{first} {contents('.')}"


def test_a_live_camera_is_watched_through_an_outage_and_takes_decisions(run, monkeypatch):
    pytest.importorskip("av")
    monkeypatch.setattr(live, "_FIRST_PAUSE", 0.001)
    monkeypatch.setattr(live, "_MOST_WAITING", len(IMAGES))  # however loaded the machine is
    monkeypatch.setattr(live, "_SILENCE", 600)
    decided = []

    def after_the_outage(connection):
        try:
            camera.mjpeg(connection, IMAGES[40:])
            wait_until(lambda: len(receiver.taken) == 2)
            decided.append(watch_decisions.decide(Path("s"), "close", receiver.taken[0]["id"]))
        finally:
            if not camera.ended.is_set():
                os.kill(os.getpid(), signal.SIGINT)
        camera.ended.wait()

    camera = Camera(lambda connection: camera.mjpeg(connection, IMAGES[:40]), after_the_outage)
    monkeypatch.setattr("everlearn._cli.watcher._SECONDS_BETWEEN_PAGES", 0.05)
    with camera, Receiver() as receiver:
        options = f"--state s --json --groups new --report page.html --webhook {receiver.url}"
        outcome = run(f"watch http://me:{SECRET}@{camera.host}/v?pwd={SECRET} {options}")
    assert SECRET.encode() in camera.requests[1]
    assert SECRET not in f"{outcome} {contents('.')} {receiver.taken}"
    notes = ("Lost", f"{camera.host} is back", "Dropped 0 frames")
    assert [*map(outcome.err.count, notes)] == [1, 1, 1]
    alarm = alarms(outcome)[0]
    assert (decided, statuses(run)[0]) == ([f"Closed alarm {alarm['id']}."], "closed")
    assert alarm["sources"][0].startswith(f"http://{camera.host}#")
    copies = np.array([Image.open(file).convert("L") for file in contents("new")], int)
    distances = np.abs(copies[:, None] - IMAGES).mean(axis=(2, 3))
    assert set(LABELS[distances.argmin(axis=1)]) == {6}


def test_a_live_watch_stops_at_an_alarm_if_asked(run, monkeypatch):
    pytest.importorskip("av")
    monkeypatch.setattr(live, "_MOST_WAITING", len(IMAGES))
    with Camera(lambda connection: camera.mjpeg(connection, IMAGES)) as camera:
        watch = f"watch http://{camera.host} --state s"
        assert "is live" in run(f"{watch} --follow", 2).err
        assert "cannot be live" in run(f"{watch} --reference http://{camera.host}", 2).err
        assert "found 1 change" in run(f"{watch} --fail-on-drift", 3).out


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGTERM to catch")
def test_sigterm_does_not_wait_for_a_silent_stream():
    pytest.importorskip("av")
    program = "import everlearn._data.live as live, everlearn._cli.app as app\n"
    program += "live._SILENCE = 600; app.main()"
    connected = threading.Event()
    with Camera(lambda connection: (connected.set(), camera.ended.wait())) as camera:
        command = [sys.executable, "-c", program, "watch", f"tcp://{camera.host}", "--state", "s"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert connected.wait(60)
                process.terminate()
                assert process.communicate(timeout=60)[0].startswith("Watched 0 images")
            finally:
                process.kill()
    assert process.returncode == 0
