import sys
from typing import NamedTuple

import pytest

from everlearn._cli.app import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, expect=0):
        monkeypatch.setattr(sys, "argv", ["everlearn", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        outcome = Outcome(stop.value.code, *capsys.readouterr())
        assert outcome.status == expect, outcome.err
        return outcome

    return run
