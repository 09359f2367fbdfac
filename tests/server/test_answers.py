import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import everlearn
from everlearn._server import service as service_module
from everlearn._workspace.workspace import Workspace
from tests.server.serving import (
    COLOURS,
    KNOWN,
    contents,
    encoded,
    hold,
    mixed,
    ok,
    serving,
    swatches,
    trained,
)

FIXTURES = Path(__file__).parents[1] / "fixtures"


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_answers_are_the_librarys_for_the_same_file(client, path):
    client.learn(swatches("pink", 10), "pink")
    files = mixed(COLOURS, 9, start=300)
    results = client.predict(files)
    answers = everlearn.load(path).predictor().answer(contents(files))
    assert [each["name"] for each in results] == [name for name, _ in files]
    assert [each["label"] for each in results] == answers.labels.tolist()
    assert [each["unknown"] for each in results] == answers.is_unknown(0.05).tolist()
    assert {each["unknown"] for each in results} == {True, False}
    for field in ("confidence", "novelty"):
        served = [each[field] for each in results]
        np.testing.assert_allclose(served, getattr(answers, field), rtol=1e-4, atol=1e-5)


def test_it_answers_from_the_earlier_model_while_a_lesson_is_held_up(client, monkeypatch):
    arrived, released = hold(monkeypatch, everlearn.VariGrow, "flush")
    with ThreadPoolExecutor() as pool:
        lesson = pool.submit(client.learn, swatches("pink", 10), "pink")
        assert arrived.wait(30)
        try:
            assert client.predict(swatches("pink", 1, 50))[0]["label"] in KNOWN
            assert len(client.read("/overview")["classes"]) == 3
            assert not lesson.done()
        finally:
            released.set()
        assert "pink" in lesson.result()["classes"]
    assert client.predict(swatches("pink", 1, 50))[0]["label"] == "pink"


def test_waiting_requests_share_a_batch_and_each_gets_its_own_answer(client, monkeypatch):
    answerer, files = client.service.answerer, mixed(KNOWN, 4, start=300)
    arrived, released = hold(monkeypatch, client.service.snapshot().front_end, "read")
    with ThreadPoolExecutor(len(files)) as pool:
        asked = [pool.submit(client.predict, files[:1])]
        assert arrived.wait(30)
        asked += [pool.submit(client.predict, [file]) for file in files[1:]]
        until(lambda: len(answerer._waiting) == len(files) - 1)
        released.set()
        results = [future.result()[0] for future in asked]
    assert answerer.batches == 2
    assert [(each["name"], each["label"]) for each in results] == [
        (name, name.split("-")[0]) for name, _ in files
    ]


def test_a_full_queue_is_refused_at_once_and_recovers(path, monkeypatch):
    monkeypatch.setattr(service_module, "MAX_WAITING_IMAGES", 5)
    monkeypatch.setattr(service_module, "MAX_WAITING_CHANGES", 1)
    with serving(path) as client, ThreadPoolExecutor() as pool:
        service = client.service
        _, released = hold(monkeypatch, service.snapshot().front_end, "read")
        held = [
            pool.submit(client.predict, swatches("red", 4)),
            pool.submit(client.learn, swatches("pink", 1), "pink"),
        ]
        until(lambda: service.waiting_images.used and service.waiting_changes.used)
        refusals = [
            client.send_files("/predict", swatches("red", 2)),
            client.send_files("/learn", swatches("red", 1), label="red"),
            client.post("/classes/forget", json={"label": "red"}),
        ]
        released.set()
        assert [(each.status_code, each.headers["retry-after"]) for each in refusals] == [
            (429, "1")
        ] * 3
        assert all(future.result() for future in held)
        assert len(client.predict(swatches("red", 5))) == 5


@pytest.mark.parametrize("route", ["/predict", "/learn"])
@pytest.mark.parametrize("content", [b"", b"no image", swatches("red", 1)[0][1][:90]], ids=len)
def test_a_bad_image_is_named_and_nothing_of_its_request_is_kept(client, route, content):
    files = [*swatches("pink", 20), ("torn <b>.png", content)]
    response = client.send_files(route, files, label="pink")
    assert response.status_code == 422
    assert "torn <b>.png" in response.json()["detail"]
    status = client.read("/status")
    assert (status["n_seen"], status["n_answered"], len(status["classes"])) == (120, 0, 3)


def test_a_new_model_is_taught_from_nothing(tmp_path):
    path = tmp_path / "new.safetensors"
    with serving(path, settings={"backbone": "patches"}) as client:
        assert client.read("/status") == {"classes": [], "n_seen": 0, "n_answered": 0, "events": []}
        assert client.read("/inbox") == {"groups": [], "doubtful": []}
        refusal = client.send_files("/predict", swatches("red", 1))
        assert (refusal.status_code, path.exists()) == (409, False)
        client.learn([("tiny.png", encoded(np.zeros((9, 9), np.uint8)))], "a slip")
        client.predict(swatches("red", 3))
        assert client.do("/undo")["classes"] == []
        client.learn(swatches("red", 1), "red")
        assert client.predict(swatches("red", 1, 50))[0]["label"] == "red"
        client.learn(swatches("blue", 3), "blue")
        assert client.predict(swatches("blue", 1, 50))[0]["label"] == "blue"
        assert client.read("/inbox")["groups"] == []
        assert "teach it more" in client.read("/overview")["monitor_obstacle"]
        assert (everlearn.load(path).n_seen_, everlearn.load(path).image_shape_[0]) == (4, 16)
        assert not [*tmp_path.glob("*.lessons.*")]


def test_a_lesson_that_cannot_be_saved_is_not_acknowledged_or_kept(client, monkeypatch):
    def full(self):
        raise everlearn.FileError(f"cannot write {self.path}: No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "save", full)
        response = client.send_files("/learn", swatches("pink", 5), label="pink")
    assert (response.status_code, "No space" in response.text) == (503, True)
    assert client.learn(swatches("red", 1, 50), "red")["classes"] == sorted(KNOWN)


def test_a_model_with_whole_number_labels_keeps_them(tmp_path):
    trained(labels=(1, 2, 3)).save(path := tmp_path / "numbers.safetensors")
    with serving(path) as client:
        assert client.learn(swatches("pink", 8), "10")["classes"] == [1, 2, 3, 10]
        assert client.predict(swatches("pink", 1, 50))[0]["label"] == 10
        assert client.do("/classes/rename", old="10", new=4)["classes"] == [1, 2, 3, 4]
        refusal = client.send_files("/learn", swatches("pink", 1), label="pink")
        assert (refusal.status_code, "whole numbers" in refusal.text) == (422, True)


def test_labels_are_tidied_and_any_that_the_file_holds_can_be_served(tmp_path):
    odd = ("caf\udce9", "cafe\N{COMBINING ACUTE ACCENT}", "a/../b\n")
    trained(labels=odd).save(path := tmp_path / "odd.safetensors")
    with serving(path) as client:
        assert client.predict(swatches("red", 1, 50))[0]["label"] == odd[0]
        assert client.learn(swatches("green", 1, 50), " café ")["classes"] == sorted(odd)
        assert len(client.read("/overview")["classes"]) == 3
        assert len(client.read("/stored", label=odd[2])["images"]) == 40
        for label in ("", "  ", "a\nb", "a\0", "x" * 201):
            assert client.send_files("/learn", swatches("red", 1), label=label).status_code == 422


def test_trying_an_image_keeps_nothing(client):
    assert ok(client.send_files("/predict?monitor=false", swatches("pink", 3)))["results"]
    assert client.read("/status")["n_answered"] == 0


def test_metrics_count_by_route_and_hold_no_users_text(client):
    client.predict(swatches("pink", 3))
    client.get("/pictures/0123456789abcd")
    client.get("/a-secret")
    text = client.get("/metrics").text
    assert 'everlearn_answered_images_total{camera=""} 3.0' in text
    assert 'everlearn_requests_total{route="/pictures/{id}",status="404"} 1.0' in text
    assert "secret" not in text


def test_a_full_disk_does_not_stop_answers_or_disown_a_saved_lesson(client, path):
    database = client.service._db
    database(f"PRAGMA max_page_count = {database.value('PRAGMA page_count')}")
    assert len(client.predict(swatches("red", 50, 100))) == 50
    assert "pink" in client.learn(swatches("pink", 50), "pink")["classes"]
    assert "pink" in everlearn.load(path).classes_
    database("PRAGMA max_page_count = 100000")
    client.predict(swatches("red", 2, 200))
    assert client.read("/status")["n_answered"] == 2


@pytest.mark.parametrize("name", ["format-1/varigrow", "format-3/varigrow+generative"])
def test_a_file_of_an_earlier_release_is_served_and_taught(name, tmp_path):
    path = shutil.copy(FIXTURES / f"{name}.safetensors", tmp_path / "old.safetensors")
    files = swatches("red", 6)
    expected = everlearn.load(path).predict(contents(files)).tolist()
    with serving(path) as client:
        assert [each["label"] for each in client.predict(files)] == expected
        assert len(client.read("/overview")["classes"]) + 1 == len(
            client.learn(files, "77")["classes"]
        )
        assert client.read("/status")["n_answered"] == 6
        assert client.get("/inbox").is_success
        assert client.get("/suspects").is_success
