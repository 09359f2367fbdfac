"""Several cameras, and what becomes of their alarms."""

import shutil

import pytest
from prometheus_client.parser import text_string_to_metric_families

from everlearn._server import cameras
from everlearn._server.folder import MONITOR, state_folder
from tests.server.serving import KNOWN, changing_traffic, mixed, serving, swatches, washed_out
from tests.webhooks import SECRET, Receiver, wait_until

ODD = '<b>"right" & \\ é</b>'


def fog(client, start):
    """Returns the alarms so far."""
    client.predict(mixed(KNOWN, 10, start), camera="left")
    client.predict(washed_out(mixed(KNOWN, 20, start + 10)), camera=ODD)
    return client.read("/alarms")["alarms"]


def test_an_alarm_names_its_camera_everywhere(client):
    (alarm,) = fog(client, 100)
    assert (alarm["camera"], alarm["status"]) == (ODD, "open")
    assert client.read("/status")["events"] == [alarm]
    overview = client.read("/overview")
    assert [(c["name"], c["n_answered"], c["open_alarms"]) for c in overview["cameras"]] == [
        (ODD, 60, 1),
        ("left", 30, 0),
    ]
    assert overview["alarms"][0]["began"] <= alarm["time"] == overview["cameras"][0]["last_time"]
    left = client.read("/overview", camera="left")
    assert (left["alarms"], sum(each["images"] for each in left["traffic"])) == ([], 30)
    families = text_string_to_metric_families(client.get("/metrics").text)
    values = {(s.name, s.labels.get("camera")): s.value for f in families for s in f.samples}
    assert values["everlearn_answered_images_total", ODD] == 60
    assert [values["everlearn_open_alarms", name] for name in (ODD, "left")] == [1, 0]


def test_a_closed_alarm_comes_again_if_the_fault_goes_on(client):
    (alarm,) = fog(client, 100)
    assert client.do(f"/alarms/{alarm['id']}", action="close")["status"] == "closed"
    assert client.post(f"/alarms/{alarm['id']}", json={"action": "accept"}).status_code == 409
    assert [each["status"] for each in fog(client, 200)] == ["closed", "open"]


@pytest.mark.parametrize("upset", ["lesson", "erasure", "lost monitor"])
def test_an_accepted_look_stays_normal_until_it_is_reopened(path, upset):
    with serving(path) as client:
        (alarm,) = fog(client, 100)
        route = f"/alarms/{alarm['id']}"
        assert client.do(route, action="accept") == client.do(route, action="accept")
        client.learn(swatches("red", 3, start=50), "red")
        if upset == "erasure":
            assert client.delete("/undo").is_success
    if upset == "lost monitor":
        (state_folder(path) / MONITOR).unlink()
    with serving(path) as client:
        assert [each["status"] for each in fog(client, 200)] == ["accepted"]
        assert client.read("/groups")["groups"] == []
        assert client.do(route, action="reopen")["status"] == "open"
        assert client.read("/groups")["groups"] != []


def test_wrong_values_are_refused_and_change_nothing(client, monkeypatch):
    def status(camera, files=None):
        files = [("files", file) for file in files or swatches("red", 1)]
        return client.post("/predict", params={"camera": camera}, files=files).status_code

    monkeypatch.setattr(cameras, "MOST_CAMERAS", 2)
    assert [status(name) for name in ("", " ", "a\nb", "x" * 101)] == [422] * 4
    assert status("broken", [("a.png", b"no image")]) == 422
    assert [status(name) for name in ("a", "b", "c", " a")] == [200, 200, 409, 200]
    assert client.read("/status")["n_answered"] == 3
    assert client.post("/alarms/7", json={"action": "close"}).status_code == 404
    assert client.post("/alarms/7", json={"action": "ignore"}).status_code == 422


def test_a_webhook_hears_of_each_alarm_and_group_once_across_a_restart(path):
    with Receiver(usual=503) as receiver:
        with serving(path, webhook=receiver.url) as client:
            client.predict(changing_traffic(), camera="left")
            wait_until(lambda: client.read("/overview")["troubles"])
            assert SECRET not in client.get("/overview").text
            alarms, groups = client.read("/alarms")["alarms"], client.read("/groups")["groups"]
        receiver.usual, wanted = 200, len(alarms) + len(groups)
        with serving(path, webhook=receiver.url) as client:
            wait_until(lambda: len(receiver.taken) >= wanted)
    expected = [("alarm", each["id"]) for each in alarms] + [("group", g["id"]) for g in groups]
    assert sorted((each["kind"], each["id"]) for each in receiver.taken) == sorted(expected)
    assert {each["camera"] for each in receiver.taken} == {"left"}
    assert len(groups) == 2


def test_a_second_token_may_only_ask(path):
    with serving(path, token="own", ask_token="ask") as client:
        client.headers["Authorization"] = "Bearer ask"
        assert client.predict(swatches("red", 1))[0]["label"] == "red"
        routes = client.get("/openapi.json", headers={"Authorization": "Bearer own"}).json()[
            "paths"
        ]
        refused = {
            (route, client.request(method, route.replace("{id}", "1")).status_code)
            for route, methods in routes.items()
            for method in methods
        }
    assert {route for route, status in refused if status != 403} == {"/predict", "/health"}


def test_a_replica_takes_up_a_new_file_and_outlasts_a_bad_one(path, tmp_path_factory):
    copy = tmp_path_factory.mktemp("replica") / path.name
    shutil.copy(path, copy)
    with serving(path) as teacher, serving(copy, read_only=True, on_disk=False) as replica:
        teacher.learn(swatches("pink", 20), "pink")
        copy.write_bytes(path.read_bytes()[:5000])
        wait_until(lambda: replica.read("/overview")["troubles"])
        assert replica.predict(swatches("red", 1, start=70))[0]["label"] == "red"
        shutil.copy(path, copy)
        wait_until(lambda: not replica.read("/overview")["troubles"])
        probe = swatches("pink", 3, start=70)
        assert replica.predict(probe) == teacher.predict(probe)
        assert replica.read("/overview")["monitor_obstacle"] is None
    assert [*copy.parent.iterdir()] == [copy]
