"""Monitors, watch states and servers' folders of each release open whole, and go on."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from unittest.mock import ANY

import pytest

import everlearn
from tests.fixtures.states import (
    SERVER_FILES,
    WATCH_STATE,
    as_seen_by_monitor,
    as_served,
    later_traffic,
    watch,
)
from tests.server.serving import changing_traffic, serving, swatches

FOLDERS = sorted((Path(__file__).parent.parent / "fixtures").glob("state-*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "copy")


def recorded(folder, kind):
    return json.loads((folder / "expected.json").read_text())[kind]


def assert_same_change(alarms, recorded):
    """The present test may be quicker than the release's, and judges the start by what it has."""
    (alarm,), (then,) = alarms, recorded
    assert [*alarm["causes"]] == then["causes"]
    assert then["start"] < alarm["sample"] <= then["sample"]
    assert abs(alarm["start"] - then["start"]) <= 3


def test_a_monitor_keeps_its_alarms_and_raises_the_next(folder):
    expected = recorded(folder, "monitor")
    everlearn.load(folder / "monitor.safetensors").save(folder / "again.safetensors")
    for name in ("monitor", "again"):
        monitor = everlearn.load(folder / f"{name}.safetensors")
        assert as_seen_by_monitor(monitor) == expected["before"]
        alarms = map(asdict, monitor.update(later_traffic()))
        assert_same_change(alarms, expected["later"])


def test_a_watch_passes_over_what_it_has_seen_and_keeps_its_evidence(folder):
    expected, arrivals = recorded(folder, "watch"), len(changing_traffic())
    assert as_seen_by_monitor(everlearn.load(folder / WATCH_STATE)) == expected["before"]
    assert_same_change(watch(folder, arrivals), expected["later"])
    assert everlearn.load(folder / WATCH_STATE).n_seen_ == arrivals


def test_a_server_keeps_its_alarms_groups_pictures_and_undo(folder):
    expected = recorded(folder, "server")
    with serving(folder / SERVER_FILES[0]) as client:
        seen = as_served(client)
        for event in expected["status"]["events"]:
            event |= {"id": event["sample"], "status": "open", "time": event.get("time", ANY)}
        assert {name: seen["status"][name] for name in expected["status"]} == expected["status"]
        assert {**seen, "status": None} == {**expected, "status": None}

        assert client.do("/undo")["n_seen"] == expected["status"]["n_seen"] - 5
        client.do(f"/groups/{client.groups_by_colour()['yellow']['id']}", label="yellow")
        assert client.predict(swatches("yellow", 1, start=950))[0]["label"] == "yellow"
