"""A read-only server takes up each new model file, and answers by the old one meanwhile."""

import threading
from collections.abc import Callable

from everlearn._core.errors import EverlearnError, reason
from everlearn._core.wording import printable
from everlearn._server.responses import log
from everlearn._workspace.workspace import Workspace

_SECONDS_BETWEEN_LOOKS = 1.0


class Replica:
    """`trouble` says why the file that is there now is not the one being served."""

    def __init__(self, workspace: Workspace, take_up: Callable[[], object]) -> None:
        self._workspace, self._take_up, self._closing = workspace, take_up, threading.Event()
        self.trouble: str | None = None
        self._thread = threading.Thread(target=self._follow, name="replica", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _follow(self) -> None:
        tried = self._workspace.loaded_stamp
        while not self._closing.wait(_SECONDS_BETWEEN_LOOKS):
            if (stamp := self._workspace.stamp()) in (tried, None):
                continue
            tried = stamp
            try:
                self._take_up()
                self.trouble = None
            except EverlearnError as error:  # as for a file that is still being copied
                self.trouble = f"the new model file is not in use: {printable(reason(error))}"
                log.error("%s", self.trouble)
