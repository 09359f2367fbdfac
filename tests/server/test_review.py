"""From traffic to alarms, groups and classes, and back again."""

import io
import shutil
from unittest.mock import ANY

import pytest
from PIL import Image

import everlearn
from everlearn._server.folder import state_folder
from tests.server.serving import (
    COLOURS,
    KNOWN,
    changing_traffic,
    colour_of,
    contents,
    ids,
    mixed,
    serving,
    swatches,
    trained,
)


def test_alarms_are_the_librarys_whatever_the_size_of_the_requests(path):
    files = changing_traffic()
    expected = everlearn.load(path).monitor().update(contents(files))
    assert len(expected) == 1
    for size in (1, 7, 500):
        with serving(path, on_disk=False) as client:
            for start in range(0, len(files), size):
                client.predict(files[start : start + size])
            [event] = client.read("/status")["events"]
        assert (event.pop("id"), event.pop("status")) == (event["sample"], "open")
        assert everlearn.Event(**{**event, "causes": tuple(event["causes"])}) == expected[0]


def test_an_alarm_comes_with_its_pictures(alarmed):
    alarmed.read("/status")
    [alarm] = alarmed.read("/overview")["alarms"]
    assert alarm["before"]
    assert alarm["after"]
    for id_ in (*alarm["before"], *alarm["after"]):
        assert Image.open(io.BytesIO(alarmed.get(f"/pictures/{id_}").content)).size == (16, 16)


def test_each_group_becomes_a_class_under_the_id_that_it_was_listed_with(alarmed, path):
    groups = alarmed.groups_by_colour()
    assert groups.keys() == {"yellow", "pink"}
    alarmed.do(f"/groups/{groups['pink']['id']}", label="pink")
    listed, groups["yellow"] = groups["yellow"], alarmed.groups_by_colour()["yellow"]
    assert groups["yellow"]["id"] == listed["id"]
    alarmed.do(f"/groups/{groups['yellow']['id']}", label="yellow")
    assert alarmed.post(f"/groups/{groups['pink']['id']}", json={"label": "x"}).status_code == 404
    assert everlearn.load(path).n_seen_ == 120 + sum(group["size"] for group in groups.values())

    results = alarmed.predict(mixed(COLOURS, 30, start=400))
    assert [each["label"] for each in results] == [*map(colour_of, results)]
    assert alarmed.read("/groups")["groups"] == []
    assert len(alarmed.read("/status")["events"]) == 1


def test_strays_are_left_out_and_undo_puts_the_group_back(alarmed):
    group = alarmed.groups_by_colour()["pink"]
    strays, taught = ids(group["images"][:2]), ids(group["images"][2:])
    changed = alarmed.do(f"/groups/{group['id']}", label="pink", exclude=strays)
    assert sorted(ids(alarmed.read("/stored", label="pink")["images"])) == sorted(taught)
    assert alarmed.post("/undo", json={"revision": changed["revision"] - 1}).status_code == 409
    assert alarmed.do("/undo", revision=changed["revision"])["classes"] == sorted(KNOWN)
    assert alarmed.groups_by_colour()["pink"] == group
    assert alarmed.post("/undo").status_code == 409


def test_a_dismissed_group_stays_away_until_it_has_doubled(alarmed):
    group = alarmed.groups_by_colour()["pink"]
    assert alarmed.delete(f"/groups/{group['id']}").status_code == 204
    alarmed.predict([*swatches("pink", 30, 200), *swatches("pink", 10, 300)])
    assert "pink" not in alarmed.groups_by_colour()
    alarmed.predict(swatches("pink", 30, 310))
    assert not {*ids(alarmed.groups_by_colour()["pink"]["images"])} & {*ids(group["images"])}


def test_a_lone_stranger_is_doubtful_until_it_is_settled(client):
    client.predict(swatches("pink", 1) * 3 + swatches("yellow", 1))
    yellow, pink = client.read("/inbox")["doubtful"]
    assert (yellow["name"], pink["name"], pink["unknown"]) == ("yellow-0.png", "pink-0.png", True)
    client.do("/inbox/dismiss", images=[yellow["id"]])
    assert client.do("/inbox/teach", images=[pink["id"]], label="pink")["n_seen"] == 121
    assert client.post("/inbox/teach", json={"images": [pink["id"]], "label": "a"}).is_client_error
    assert client.read("/inbox")["doubtful"] == []
    client.do("/inbox/restore", images=[yellow["id"]])
    assert ids(client.read("/inbox")["doubtful"]) == [yellow["id"]]


def test_a_suspect_is_mended_or_confirmed(client):
    client.learn(swatches("blue", 2, 50), "red")
    first, second = client.read("/suspects")["suspects"][:2]
    assert {first["name"], second["name"]} == {"blue-50.png", "blue-51.png"}
    assert (first["label"], first["suggested"]) == ("red", "blue")
    client.do("/stored/relabel", images=[first["id"]], label="blue")
    client.do("/suspects/confirm", images=[second["id"]])
    assert not {first["id"], second["id"]} & {*ids(client.read("/suspects")["suspects"])}
    counts = {each["label"]: each["learned"] for each in client.read("/overview")["classes"]}
    assert counts == {"red": 41, "green": 40, "blue": 41}


def test_rename_merge_and_forget_reach_the_file(client, path):
    client.do("/classes/rename", old="red", new="warm")
    client.do("/classes/merge", labels=["green", "blue"], into="cold")
    assert everlearn.load(path).classes_.tolist() == ["cold", "warm"]
    assert client.post("/classes/forget", json={"label": "red"}).status_code == 404
    client.do("/classes/forget", label="cold")
    assert client.do("/classes/forget", label="warm")["classes"] == []
    assert client.send_files("/predict", swatches("red", 1)).status_code == 409
    assert client.learn(swatches("pink", 3), "pink")["classes"] == ["pink"]


@pytest.mark.parametrize("ending", ["stopped", "killed", "monitor damaged"])
def test_a_restart_midway_changes_no_alarm_and_no_group(path, tmp_path_factory, ending):
    files, elsewhere = changing_traffic(), tmp_path_factory.mktemp("restart")
    with serving(path, keep=300) as client:
        for part in (files[:60], files[60:95]):
            client.predict(part)
            client.read("/status")
        if ending == "killed":  # what a kill at this moment would leave
            shutil.copytree(path.parent, elsewhere, dirs_exist_ok=True)
    if ending != "killed":
        shutil.copytree(path.parent, elsewhere, dirs_exist_ok=True)
    if ending == "monitor damaged":
        (state_folder(elsewhere / path.name) / "monitor.safetensors").write_bytes(b"torn")

    with serving(elsewhere / path.name, keep=300) as client:
        client.predict(files[95:])
        resumed = client.read("/status"), client.read("/inbox")
    with serving(elsewhere / path.name, keep=300) as client:
        assert (client.read("/status"), client.read("/inbox")) == resumed
    with serving(path, on_disk=False) as client:
        client.predict(files)
        resumed[0]["events"][0]["time"] = ANY
        assert (client.read("/status"), client.read("/inbox")) == resumed
    assert len(resumed[0]["events"]) == 1


def test_only_the_latest_images_are_kept(path):
    with serving(path, keep=100) as client:
        for start in range(100, 400, 50):
            client.predict(mixed(KNOWN, 50, start))
        assert client.read("/status")["n_answered"] == 900
        for table in ("arrivals", "images", "readings", "pictures"):
            assert 90 <= client.service._db.value(f"SELECT count(*) FROM {table}") <= 120


def test_with_no_state_only_the_model_is_written(path):
    with serving(path, on_disk=False) as client:
        client.predict(changing_traffic())
        assert client.groups_by_colour()
    assert {file.name for file in path.parent.glob("[!.]*")} == {path.name, f"{path.name}.lessons"}


@pytest.mark.filterwarnings("ignore:.*held the lessons of another model")
def test_another_model_by_that_name_reads_the_traffic_from_its_pictures(path):
    with serving(path) as client:
        client.predict(changing_traffic())
    trained(labels="xyz", image_size=12).save(path)
    with serving(path) as client:
        assert {each["answered"] for each in client.read("/overview")["classes"]} == {0}
        client.do(f"/groups/{client.groups_by_colour()['pink']['id']}", label="pink")
        assert client.predict(swatches("pink", 1, 500))[0]["label"] == "pink"


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"backbone": "small"}, {"replay": "generative"}], ids=str)
def test_the_loop_closes_for_other_kinds_of_model(tmp_path, settings):
    trained(**settings).save(path := tmp_path / "other.safetensors")
    with serving(path) as client:
        client.predict(mixed(KNOWN, 110, start=300) + changing_traffic())
        assert client.read("/status")["events"]
        client.do(f"/groups/{client.groups_by_colour()['pink']['id']}", label="pink")
        assert {each["label"] for each in client.predict(swatches("pink", 20, 500))} == {"pink"}
        assert "pink" not in client.groups_by_colour()
        assert client.get("/suspects").is_success
        assert "pink" not in client.do("/classes/forget", label="pink")["classes"]
