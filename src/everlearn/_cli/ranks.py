"""Making the processes that torchrun starts behave as one command."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

from everlearn._cli import terminal
from everlearn._core.errors import DivergenceError, InputError
from everlearn._learner.base import Learner
from everlearn._nn.process_group import SharedError, Team, launched_team


@contextmanager
def one_voice() -> Iterator[Team]:
    """Rank 0 speaks for all. Another rank reports only a failure that is its own."""
    with launched_team() as team:
        try:
            with nullcontext() if team.leads else _silence():
                yield team
        except (SharedError, DivergenceError) as error:  # all ranks see one loss, so diverge as one
            if team.leads:
                terminal.note(f"error: {error}")
            leave(team, 2)


def leave(team: Team, status: int) -> NoReturn:
    """Exit once rank 0 has had its say: torchrun ends all ranks as soon as one fails."""
    team.gather(None)
    raise SystemExit(status)


def enlist(model: Learner[Any], team: Team) -> None:
    """Have `model` divide its work among the ranks, or say why it cannot."""
    if team.size == 1:
        return
    if not model._DIVIDES_WORK:
        raise InputError(
            f"{model._METHOD} trains in one process only; start it without torchrun, "
            "or choose varigrow or cudos"
        )
    if str(model._device) not in ("cpu", "cuda"):
        raise InputError(
            f"several ranks cannot share the device {model._device}; "
            "give --device cpu, or --device cuda for a GPU each"
        )
    model._team = team


@contextmanager
def _silence() -> Iterator[None]:
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        yield
