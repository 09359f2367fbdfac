"""Making the processes that torchrun starts behave as one command."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NoReturn

from everlearn._cli import terminal
from everlearn._core.errors import DivergenceError, InputError
from everlearn._learner.internals import networks_of
from everlearn._nn.process_group import ProcessGroup, launched_group
from everlearn._workspace.workspace import Workspace

_DRIFTED = (
    "hold different weights, so these are not saved; give all ranks one kind of processor, "
    "one thread count and one version of torch"
)


@contextmanager
def main_rank_output() -> Iterator[ProcessGroup]:
    """Rank 0 speaks for all. Another rank reports only a failure that is its own.

    Outside `sync_errors`, all ranks see the same arguments, images and loss, so they fail as one.
    """
    with launched_group() as ranks:
        try:
            with nullcontext() if ranks.is_main else _silence():
                yield ranks
        except (InputError, DivergenceError) as error:
            if ranks.is_main:
                terminal.note(f"error: {error}")
            exit_all_ranks(ranks, 2)


def save_on_main_rank(workspace: Workspace, ranks: ProcessGroup, **notes: object) -> None:
    if ranks.size > 1:
        digest = 0
        for network in networks_of(workspace.model):
            for values in network.state_dict().values():
                digest = zlib.crc32(values.numpy(force=True).ravel("K").data, digest)
        ranks.agree(digest, _DRIFTED)
    with ranks.sync_errors():
        workspace.save(**notes)


def exit_all_ranks(ranks: ProcessGroup, status: int) -> NoReturn:
    """Exit once rank 0 has had its say: torchrun ends all ranks as soon as one fails."""
    ranks.gather(None)
    raise SystemExit(status)


@contextmanager
def _silence() -> Iterator[None]:
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        yield
