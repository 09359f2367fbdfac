"""`everlearn serve`."""

import logging
import os
import signal
import sys
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from everlearn._cli import terminal
from everlearn._cli.choices import ModelRequest
from everlearn._cli.heap import keep_memory_level
from everlearn._core.errors import InputError, warn_caller
from everlearn._frontend.names import USUAL_BACKBONE
from everlearn._learner.internals import front_end_of
from everlearn._learner.trust import check_share
from everlearn._notify.webhook import check_url
from everlearn._server.app import create_app
from everlearn._server.folder import state_folder
from everlearn._server.listening import bound_socket, http_server, url_of
from everlearn._server.privacy import ASK_TOKEN_VARIABLE, TOKEN_VARIABLE, given_token, own_token
from everlearn._server.service import Options, Service
from everlearn._server.snapshot import check_servable
from everlearn._workspace.workspace import Workspace, open_workspace

_SWITCH_SECONDS = 0.001  # how long a learning thread may keep an answering one from the interpreter


def run_serve(
    path: Path, request: ModelRequest, host: str, port: int, options: Options, *, has_token: bool
) -> None:
    token, ask_token = (
        given_token(name) if has_token else None for name in (TOKEN_VARIABLE, ASK_TOKEN_VARIABLE)
    )
    if options.precision is not None:
        check_share(options.precision, "--precision", 0.99)
    if options.webhook is not None:
        check_url(options.webhook)
    if not 0 < options.unknown_rate < 1:
        raise InputError(f"--unknown-rate must lie between 0 and 1, not {options.unknown_rate}")
    if options.read_only and not path.exists():
        raise InputError(f"there is no model {path}, and --read-only cannot start one")
    if not options.read_only and path.exists() and not os.access(path.resolve().parent, os.W_OK):
        raise InputError(f"cannot write beside {path}; to only answer and watch, add --read-only")
    if not path.exists() and not {"backbone", "speed"} & {*request.settings}:
        raise InputError(
            f"there is no model {path}; to start a new one, add --backbone {USUAL_BACKBONE}"
        )
    logging.basicConfig(format="%(message)s")
    keep_memory_level()
    sys.setswitchinterval(_SWITCH_SECONDS)
    new_model = partial(request.default, labelled=True)
    opened = _unlocked if options.read_only else open_workspace
    with (
        bound_socket(host, port, has_token=has_token) as listener,
        opened(path, request.settings.get("device")) as workspace,
    ):
        if workspace.model is None:
            _try_backbone(new_model())
        else:
            check_servable(workspace.model)
            request.saved_or_named(workspace)  # which refuses settings that differ
        with closing(Service(workspace, new_model, options)) as service:
            if has_token and token is None:
                token = _sign_in(path, url_of(listener), may_write=not options.read_only)
            if ask_token and ask_token == token:
                raise InputError(f"{ASK_TOKEN_VARIABLE} must differ from the server's own token")
            snapshot = service.teacher.published.snapshot
            if options.precision and snapshot and snapshot.complaint:
                warn_caller(snapshot.complaint)
            server = http_server(create_app(service, token, ask_token))
            # uvicorn repeats a signal once it has stopped, which must not cut the closing short.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, server.handle_exit)
            place = f"in {state_folder(path)}" if options.on_disk else "in memory only"
            terminal.note(f"The latest {options.keep:,} images are kept for review, {place}.")
            terminal.result(f"Serving {path} at {url_of(listener)}")
            server.run([listener])


def _unlocked(path: Path, device: str | None) -> nullcontext[Workspace]:
    return nullcontext(Workspace(path, device))


def _sign_in(path: Path, url: str, *, may_write: bool) -> str:
    token, file = own_token(path, may_write=may_write)
    terminal.note(f"Open {url}/#token={token}")
    if file:
        terminal.note(f"Programs send that token, which is kept in {file}.")
    else:
        terminal.note(f"That token is for this run only. For one that lasts, set {TOKEN_VARIABLE}.")
    return token


def _try_backbone(model: Any) -> None:
    """So that a wrong name or a long download comes now, and not with the first lesson."""
    check_servable(model)
    front_end_of(model, np.zeros((1, 512, 512, 3), np.uint8))
