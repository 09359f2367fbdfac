"""Making the processes that torchrun starts behave as one command."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NoReturn

from everlearn._cli import terminal
from everlearn._core.errors import DivergenceError
from everlearn._nn.process_group import ProcessGroup, SharedError, launched_group


@contextmanager
def main_rank_output() -> Iterator[ProcessGroup]:
    """Rank 0 speaks for all. Another rank reports only a failure that is its own."""
    with launched_group() as ranks:
        try:
            with nullcontext() if ranks.is_main else _silence():
                yield ranks
        except (SharedError, DivergenceError) as error:  # all ranks see one loss, so diverge as one
            if ranks.is_main:
                terminal.note(f"error: {error}")
            exit_all_ranks(ranks, 2)


def exit_all_ranks(ranks: ProcessGroup, status: int) -> NoReturn:
    """Exit once rank 0 has had its say: torchrun ends all ranks as soon as one fails."""
    ranks.gather(None)
    raise SystemExit(status)


@contextmanager
def _silence() -> Iterator[None]:
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        yield
