"""Accepting, closing and reopening alarms. Only the holder of a state's lock may change it.

So a decision is left beside the state, as an empty file that is named for it. The holder, which
is a running watch or else the asker, writes the outcome into that file.
"""

import re
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from everlearn._core.errors import FileError, InputError, explained
from everlearn._core.lock import exclusive
from everlearn._monitor.monitor import Monitor
from everlearn._registry import load
from everlearn._storage.stored import save_locked

_DONE = {"accept": "Accepted", "close": "Closed", "reopen": "Reopened"}
_REQUEST = re.compile(rf"\d+ ({'|'.join(_DONE)}) (-?\d+)")
_REFUSAL = "refused: "
_PATIENCE = 60.0  # seconds; a watch may be in the middle of a slow batch


def decide(state: Path, action: str, alarm: int) -> str:
    """Returns a sentence that says what was done, once that is saved."""
    request = _folder(state) / f"{time.time_ns()} {action} {alarm}"
    deadline = time.monotonic() + _PATIENCE
    try:
        with explained(f"write beside {state}"):
            request.parent.mkdir(0o700, exist_ok=True)
            request.touch()
        while not (outcome := request.read_text("utf-8")):
            if time.monotonic() > deadline:
                raise FileError(
                    f"{state} is in use by a command that did not take the decision up; "
                    "stop it, or run this as the account that it runs as"
                )
            with ExitStack() as stack:
                try:
                    stack.enter_context(exclusive(state, timeout=0.1))
                except FileError:
                    continue
                _answer(request, state, load(state))
    finally:
        with suppress(OSError):  # the folder may hold another's request
            request.unlink()
            request.parent.rmdir()
    if outcome.startswith(_REFUSAL):
        raise InputError(outcome.removeprefix(_REFUSAL))
    return outcome


def take_decisions(state: Path, monitor: Monitor) -> list[str]:
    """For a watch that holds the lock. Returns the outcomes."""
    try:
        # In a folder that all may write to, another account must not decide.
        if _folder(state).lstat().st_uid != state.stat().st_uid:
            return []
        requests = sorted(_folder(state).iterdir())
    except OSError:
        return []
    return [outcome for request in requests if (outcome := _answer(request, state, monitor))]


def _answer(request: Path, state: Path, monitor: Monitor) -> str | None:
    """None if it has its answer already, or has been withdrawn."""
    with suppress(FileNotFoundError), request.open("r+", encoding="utf-8") as file:
        if (asked := _REQUEST.fullmatch(request.name)) and not file.read():
            try:
                getattr(monitor, asked[1])(int(asked[2]))
            except InputError as error:
                outcome = f"{_REFUSAL}{error}"
            else:
                save_locked(monitor, state)
                outcome = f"{_DONE[asked[1]]} alarm {asked[2]}."
            file.write(outcome)
            return outcome
    return None


def _folder(state: Path) -> Path:
    real = state.resolve()
    return real.with_name(f".{real.name}.decisions")
