"""`everlearn serve` as a process."""

import os
import queue
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn

import everlearn
from everlearn._cli.app import main
from everlearn._server.folder import state_folder
from everlearn._server.privacy import own_token
from tests.helpers import small
from tests.server.serving import TOKEN, Client, changing_traffic, serving, swatches


@contextmanager
def process(path, *options):
    command = [sys.executable, "-m", "everlearn", "serve", "--model", path, "--port", "0", *options]
    environment = {**os.environ, "EVERLEARN_TOKEN": TOKEN}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            url, headers = (
                server.stdout.readline().split()[-1],
                {"Authorization": f"Bearer {TOKEN}"},
            )
            with Client(base_url=url, headers=headers, timeout=120, trust_env=False) as client:
                yield server, client
        finally:
            server.kill()


@pytest.mark.slow
def test_lessons_alarms_and_groups_outlast_a_kill_and_a_stop(tmp_path):
    path = tmp_path / "new.safetensors"
    with process(path, "--backbone", "patches", "--set", "image_size=16") as (server, client):
        assert client.get("/status", headers={"Authorization": ""}).status_code == 401
        for colour in ("red", "green", "blue"):
            client.learn(swatches(colour, 40), colour)
        client.predict(changing_traffic())
        events, groups = client.read("/status")["events"], client.groups_by_colour()
        client.do(f"/groups/{groups['pink']['id']}", label="pink")
        server.kill()
    assert "pink" in everlearn.load(path).classes_
    with process(path, "--backbone", "patches") as (server, client):
        assert client.read("/status")["events"] == events != []
        assert client.groups_by_colour()["yellow"]["id"] == groups["yellow"]["id"]
        server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0
    assert (state_folder(path) / "monitor.safetensors").exists()


@pytest.fixture
def command(monkeypatch):
    """Runs it in this process."""
    monkeypatch.delenv("EVERLEARN_TOKEN", raising=False)
    monkeypatch.setattr("everlearn._cli.serve.keep_memory_level", lambda: None)
    monkeypatch.setattr("sys.setswitchinterval", lambda seconds: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(path, *options):
        line = ["everlearn", "serve", "--model", str(path), "--port", "0", *options]
        monkeypatch.setattr(sys, "argv", line)
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0

    return run


@pytest.fixture
def refusal(command, capsys):
    def run(path, *options):
        assert command(path, *options) == 2
        return capsys.readouterr().err

    return run


@pytest.fixture
def started(command, monkeypatch, capsys):
    """A client that bears the token of the printed link, if there is one."""

    @contextmanager
    def start(path, *options):
        servers, run = queue.Queue(), uvicorn.Server.run
        with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
            patch.setattr(uvicorn.Server, "run", lambda *a: (servers.put(a[0]), run(*a)))
            status = pool.submit(command, path, *options)
            server = servers.get(timeout=60)
            try:
                out, notes = capsys.readouterr()
                [url] = re.fullmatch(r"Serving .* at (http://[\d.:]+)\n", out).groups()
                link = re.search(rf"{url}/#token=(\w+)\n", notes)
                with Client(base_url=url, timeout=120, trust_env=False) as client:
                    client.token, client.notes = link and link[1], notes
                    client.headers["Authorization"] = f"Bearer {client.token}"
                    yield client
            finally:
                server.should_exit = True
        assert status.result() == 0

    return start


@pytest.mark.parametrize("options", [(), ("--no-state",)], ids=str)
def test_it_makes_a_private_token_that_outlasts_a_restart(started, path, options):
    with started(path, *options) as first:
        assert first.get("/status", headers={"Authorization": ""}).status_code == 401
        assert first.read("/status")["n_seen"] == 120
    file = Path(f"{path}.token")
    assert (file.read_text().strip(), file.stat().st_mode & 0o777) == (first.token, 0o600)
    for later in (options, ["--read-only"]):
        with started(path, *later) as client:
            assert client.token == first.token


@pytest.mark.parametrize(("content", "mode"), [(b"known", 0o644), (b"", 0o600), (b"\xff", 0o600)])
def test_an_exposed_or_damaged_token_is_replaced(path, content, mode):
    (file := Path(f"{path}.token")).write_bytes(content)
    file.chmod(mode)
    token, kept = own_token(path, may_write=True)
    assert len(token) == 48
    assert (kept.read_text().strip(), kept.stat().st_mode & 0o777) == (token, 0o600)


def test_a_given_token_is_not_printed_or_kept_and_can_be_done_without(started, path, monkeypatch):
    monkeypatch.setenv("EVERLEARN_TOKEN", TOKEN)
    with started(path) as client:
        assert client.get("/status").status_code == 401
        assert client.get("/status", headers={"Authorization": f"Bearer {TOKEN}"}).is_success
        assert TOKEN not in client.notes
    with started(path, "--no-token") as client:
        assert client.get("/status").is_success
    assert not Path(f"{path}.token").exists()


def test_read_only_answers_and_watches_and_writes_nothing(started, path, tmp_path):
    def stamps():
        return {each: each.stat().st_mtime_ns for each in (tmp_path, *tmp_path.rglob("*"))}

    shutil.copy(path, f"{path}.undo")
    before = stamps()
    with started(path, "--read-only") as client:
        client.predict(changing_traffic())
        assert client.read("/status")["events"]
        assert {"pink", "yellow"} <= {*client.groups_by_colour()}
        assert client.send_files("/learn", swatches("pink", 1), label="pink").status_code == 403
        assert client.read("/overview")["last_change"] is None
        assert "for this run only" in client.notes
    assert stamps() == before


def test_options_that_cannot_work_are_refused(refusal, path, tmp_path, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it was bound"))
    assert "leave out --no-token" in refusal(path, "--no-token", "--host", "0.0.0.0")
    assert "cannot start one" in refusal(tmp_path / "new", "--read-only", "--backbone", "patches")
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)  # root may write anywhere
    assert "add --read-only" in refusal(path)
    monkeypatch.setenv("EVERLEARN_TOKEN", "two words")
    assert "no spaces" in refusal(path)


def test_what_cannot_be_served_is_refused_with_its_cause(refusal, path, tmp_path):
    small("cudos").save(other := tmp_path / "cudos.safetensors")
    missing = tmp_path / "missing.safetensors"
    assert "add --backbone" in refusal(missing)
    assert "takes vectors" in refusal(missing, "--backbone", "vectors")
    assert "nowhere" in refusal(missing, "--backbone", str(tmp_path / "nowhere"))
    assert "this is a cudos file" in refusal(other)
    assert "other settings" in refusal(path, "--backbone", "small")
    assert "--unknown-rate" in refusal(path, "--unknown-rate", "nan")
    assert not [*tmp_path.glob("*.serve"), *tmp_path.glob("missing*")]


def test_a_model_or_a_port_in_use_is_refused(refusal, path):
    with serving(path) as client:
        assert "in use by another everlearn command" in refusal(path)
        assert "try another --host or --port" in refusal(path, "--port", str(client.base_url.port))


def test_a_damaged_database_is_named_with_the_way_out(refusal, path):
    state_folder(path).mkdir()
    (state_folder(path) / "review.sqlite").write_bytes(b"torn" * 500)
    assert "Deleting its folder" in refusal(path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--precision", "99"], "--precision must be a number between 0 and 1"),
        (["--webhook", "hooks.example/x"], "starts with http"),
    ],
)
def test_a_wrong_precision_or_webhook_is_refused(refusal, path, options, words):
    assert words in refusal(path, *options)


def test_the_token_that_only_asks_must_be_another(refusal, started, path, monkeypatch):
    monkeypatch.setenv("EVERLEARN_ASK_TOKEN", "for-cameras")
    with started(path, "--precision", "0.9") as client:
        client.headers["Authorization"] = "Bearer for-cameras"
        assert client.predict(swatches("pink", 1))[0]["review"] is True
        assert client.get("/status").status_code == 403
    monkeypatch.setenv("EVERLEARN_TOKEN", "for-cameras")
    assert "must differ" in refusal(path)
