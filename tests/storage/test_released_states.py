"""All that a release kept beside a model file, or in its place, opens whole and goes on."""

import json
import shutil
from dataclasses import asdict
from unittest.mock import ANY

import pytest

import everlearn
from everlearn._storage.model_file import FORMAT_VERSION
from tests.fixtures.kinds import KINDS
from tests.fixtures.recording import FIXTURES, assert_holds, plain, working_in
from tests.fixtures.states import (
    SERVED,
    WATCH_STATE,
    as_seen_by_monitor,
    as_served,
    later_traffic,
    watch,
)
from tests.server.serving import changing_traffic, serving, swatches

STORED = sorted(file.parent for file in FIXTURES.glob("state-*/*/expected.json"))


def test_the_present_format_has_every_kind():
    assert {path.name for path in (FIXTURES / f"state-{FORMAT_VERSION}").iterdir()} == {*KINDS}


def case(path):
    """CI opens other result folders, and this one takes a whole run to go on with."""
    marks = [pytest.mark.release] * (path.name == "bench")
    return pytest.param(path, marks=marks, id=f"{path.parent.name}/{path.name}")


@pytest.mark.parametrize("stored", [*map(case, STORED)])
def test_each_kind_opens_whole_and_goes_on(stored, tmp_path):
    kind = KINDS[stored.name]
    with working_in(shutil.copytree(stored, tmp_path / "copy"), kind.backbone):
        seen = plain(kind.go_on())
    assert_holds(seen, json.loads((stored / "expected.json").read_text()), kind.tolerance)


@pytest.fixture
def folder(tmp_path):
    """Format 4 has its three kinds in one."""
    return shutil.copytree(FIXTURES / "state-4", tmp_path / "copy")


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
    with serving(folder / SERVED) as client:
        seen = as_served(client)
        for event in expected["status"]["events"]:
            event |= {"id": event["sample"], "status": "open", "time": event.get("time", ANY)}
        assert {name: seen["status"][name] for name in expected["status"]} == expected["status"]
        assert {**seen, "status": None} == {**expected, "status": None}

        assert client.do("/undo")["n_seen"] == expected["status"]["n_seen"] - 5
        client.do(f"/groups/{client.groups_by_colour()['yellow']['id']}", label="yellow")
        assert client.predict(swatches("yellow", 1, start=950))[0]["label"] == "yellow"
