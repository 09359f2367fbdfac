"""The server's folder, and the database in it."""

import re
from dataclasses import replace
from pathlib import Path

from everlearn._server import database
from everlearn._server.folder import state_folder
from tests.server.serving import changing_traffic, serving


def test_the_folder_and_all_in_it_are_private(path):
    folder = state_folder(path)

    def modes():
        return {each.name: each.stat().st_mode & 0o777 for each in (folder, *folder.iterdir())}

    files = ["monitor.safetensors", "review.sqlite", "review.sqlite-wal", "review.sqlite-shm"]
    for _ in ("new", "left open"):
        with serving(path, keep=100) as client:
            client.predict(changing_traffic())
            client.read("/status")
            assert modes() == {folder.name: 0o700, **dict.fromkeys(files, 0o600)}
        for each in (folder, *folder.iterdir()):
            each.chmod(each.stat().st_mode | 0o055)


def test_alarms_are_counted_past_those_that_are_kept_and_over_a_restart(path):
    with serving(path) as client:
        client.predict(changing_traffic())
        client.read("/status")
        log = client.service.alarms
        [first] = log.since(0)
        for sample in range(1000, 2004):
            log.add(replace(first.event, sample=sample), sample, None, [], [])
    with serving(path) as client:
        assert "everlearn_alarms 1005.0" in client.get("/metrics").text
        assert client.read("/overview")["n_alarms"] == 1005
        assert len(client.read("/status")["events"]) == 1000


def test_no_statement_needs_a_recent_sqlite():
    recent = re.compile(
        r"\b(RETURNING|ON CONFLICT|STRICT|MATERIALIZED|DROP COLUMN|NULLS (FIRST|LAST)|"
        r"(RIGHT|FULL) JOIN|IS (NOT )?DISTINCT|(OVER|FILTER) \(|iif\(|unixepoch\()|->>"
    )
    sources = Path(database.__file__).parent.glob("*.py")
    assert [file.name for file in sources if recent.search(file.read_text("utf-8"))] == []
