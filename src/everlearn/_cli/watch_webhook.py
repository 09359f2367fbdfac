"""`everlearn watch --webhook`: one message for each alarm, and one for each new group."""

import secrets
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from everlearn._cli import terminal
from everlearn._core.block import State
from everlearn._core.wording import counted
from everlearn._monitor.groups import FEWEST, Group
from everlearn._notify.messages import alarm_message, group_message
from everlearn._notify.webhook import Webhook

_PATIENCE, _PATIENCE_IN_HASTE = 10.0, 1.0  # seconds
_REMEMBERED = 10_000  # images of posted groups; more than a monitor holds


class Announcer:
    """`notes` are saved in the file `state`, and `source` names what is watched."""

    def __init__(self, url: str, state: Path | None, notes: State, source: str) -> None:
        self._outbox = state and Path(f"{state.resolve()}.webhook")
        self._webhook, self._source = Webhook(url, self._outbox), source
        # A new state counts its images from 0 again, and may find an old outbox beside it.
        self._posted = notes.setdefault(
            "posted", {"series": secrets.token_hex(8), "grouped": np.zeros(0, np.int64)}
        )
        self._trouble: str | None = None

    def post_alarms(self, alarms: Sequence[State]) -> None:
        for alarm in alarms:
            fields = ("id", "camera", "time", "summary", "nearest_label")
            message = alarm_message(
                source=self._source, cause=alarm["causes"][0], **{x: alarm[x] for x in fields}
            )
            self._webhook.post(f"{self._posted['series']} alarm {alarm['id']}", message)

    def post_groups(self, groups: Sequence[Group]) -> None:
        """A group's id changes with its first image, so it is known by its members."""
        for group in groups:
            known = np.isin(self._posted["grouped"], group.positions)
            if known.sum() <= FEWEST // 2:
                message = group_message(
                    source=self._source,
                    id=group.id,
                    cameras=group.cameras,
                    time=time.time(),
                    size=len(group),
                    nearest_label=group.nearest_label,
                )
                self._webhook.post(f"{self._posted['series']} group {group.id}", message)
            others = self._posted["grouped"][~known]
            self._posted["grouped"] = np.concatenate([others, group.positions])[-_REMEMBERED:]

    def note_trouble(self) -> None:
        """Once for as long as it lasts."""
        failure = self._webhook.status().failure
        if failure and failure != self._trouble:
            terminal.note(f"webhook: {failure}")
        self._trouble = failure

    def close(self, in_haste: bool) -> None:
        self._webhook.close(_PATIENCE_IN_HASTE if in_haste else _PATIENCE)
        self.note_trouble()
        status = self._webhook.status()
        if status.lost:
            terminal.note(f"webhook: gave up on {counted(status.lost, 'message')}.")
        if status.waiting:
            fate = "for the next run" if self._outbox else "undelivered; --state would keep them"
            terminal.note(f"webhook: {counted(status.waiting, 'message')} left {fate}.")
