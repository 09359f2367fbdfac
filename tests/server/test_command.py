"""`everlearn serve` as a process."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import everlearn
from everlearn._cli.app import main
from everlearn._server.service import state_folder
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
def refusal(monkeypatch, capsys):
    def run(path, *options):
        monkeypatch.delenv("EVERLEARN_TOKEN", raising=False)
        monkeypatch.setattr("everlearn._cli.serve.keep_memory_level", lambda: None)
        monkeypatch.setattr("sys.setswitchinterval", lambda seconds: None)
        line = ["everlearn", "serve", "--model", str(path), "--port", "0", *options]
        monkeypatch.setattr(sys, "argv", line)
        with pytest.raises(SystemExit, match="2"):
            main()
        return capsys.readouterr().err

    return run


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
