"""Experts train behind the server's lessons and answers."""

import time

import numpy as np
import pytest

import everlearn
from everlearn._experts.rounds import Round
from everlearn._server import traffic
from tests.marks import marked, short_rounds
from tests.server.browsing import visit
from tests.server.serving import encoded, hold, serving


def files(count, label, seed=0):
    images = marked(count, (label,), seed)[0]
    return [(f"{label}-{number}.png", encoded(image)) for number, image in enumerate(images)]


def accuracy(client):
    results = client.predict(files(40, 0, seed=1) + files(40, 1, seed=1))
    return np.mean([each["label"] == each["name"][0] for each in results])


def settled(client):
    client.service.coach._trainer.submit(int).result(timeout=120)
    return client.read("/overview")


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    with short_rounds(tmp_path_factory.mktemp("vit")) as settings:
        yield {**settings, "learning_rate": 0.03}


@pytest.fixture
def training(settings, tmp_path, monkeypatch):
    """A server in the midst of its first round, and the event that lets that go on."""
    arrived, released = hold(monkeypatch, Round, "run")
    with serving(tmp_path / "m", settings=settings) as client:
        client.learn(files(80, 0), "0"), client.learn(files(80, 1), "1")
        assert arrived.wait(60)
        yield client, released
        released.set()


def test_a_lesson_is_answered_at_once_and_the_expert_takes_over(training, tmp_path):
    client, released = training
    before = client.read("/overview")
    assert (before["training"], before["experts"], accuracy(client) < 0.85) == (True, [], True)
    revision = client.learn(files(5, 2), "2")["revision"]
    released.set()
    after = settled(client)
    assert (after["training"], after["revision"], accuracy(client) > 0.9) == (False, revision, True)
    assert after["experts"][0]["accuracy_with"] > after["experts"][0]["accuracy_without"]
    assert len(everlearn.load(tmp_path / "m").describe()["experts"]) == 1


def test_a_round_that_saw_a_forgotten_class_is_not_saved(training, tmp_path):
    client, released = training
    client.do("/classes/forget", label="1")
    released.set()
    assert settled(client)["experts"] == everlearn.load(tmp_path / "m").describe()["experts"] == []


def test_a_round_that_a_stop_cuts_short_runs_at_the_next_start(settings, tmp_path, monkeypatch):
    run = Round.run

    def endless(_, after_step):
        while True:
            after_step(), time.sleep(0.01)

    monkeypatch.setattr(Round, "run", endless)
    with serving(tmp_path / "m", settings=settings) as client:
        client.learn(files(80, 0), "0"), client.learn(files(80, 1), "1")
    monkeypatch.setattr(Round, "run", run)
    with serving(tmp_path / "m", read_only=True, on_disk=False) as client:
        assert settled(client)["experts"] == []
    with serving(tmp_path / "m") as client:
        assert len(settled(client)["experts"]) == 1


def test_the_inbox_answers_as_predict_does_and_keeps_few_tokens(training, monkeypatch):
    monkeypatch.setattr(traffic, "MOST_WITH_TOKENS", 2)
    client, released = training
    released.set(), settled(client)
    answers = {each["name"]: each for each in client.predict(files(150, 5))}
    doubts = client.read("/inbox")["doubtful"]
    assert len(doubts) > 2
    assert client.service._db.value("SELECT count(*) FROM tokens") == 2
    for doubt in doubts:
        sure = answers[doubt["name"]]["confidence"]
        assert doubt["guesses"][0]["probability"] == pytest.approx(sure, abs=1e-3)


@pytest.mark.slow
def test_the_page_tells_of_the_training_and_of_what_it_gave(browser, training):
    client, released = training
    with visit(browser, client.url) as page:
        page.get_by_text("An expert is training behind the answers").wait_for()
        released.set()
        page.get_by_text("1 expert looks at the detail").wait_for()
