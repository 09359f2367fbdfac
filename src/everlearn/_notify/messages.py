"""What a webhook is sent: a `text` for a chat such as Slack, and plain fields for a program."""

import html
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from everlearn._core.wording import counted, listed, printable

Message = dict[str, Any]

_LONGEST_TEXT = 600  # each character escaped, it still fits Slack's 4,000
_AS_PLAIN_TEXT = {"mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}


def alarm_message(
    *,
    source: str,
    id: int,
    camera: str | None,
    time: float,
    cause: str,
    summary: str,
    nearest_label: str | int | None,
) -> Message:
    """`source` names the model or the data, and `time` is in seconds since the epoch."""
    where = f", camera {camera}" if camera else ""
    fields = {"kind": "alarm", "id": id, "camera": camera or None, "cause": cause, "size": None}
    return _message(f"Alarm {id} in {source}{where}", summary, source, time, nearest_label) | fields


def group_message(
    *,
    source: str,
    id: int,
    cameras: Sequence[str | None],
    time: float,
    size: int,
    nearest_label: str | int | None,
) -> Message:
    """`cameras` are those of its images. The field `camera` is set if all came from one."""
    names = [name for name in dict.fromkeys(cameras) if name]
    where = f", camera{'s' * (len(names) > 1)} {listed(names)}" if names else ""
    likeness = "" if nearest_label is None else f", most like {nearest_label}"
    summary = f"{counted(size, 'image')} of a new kind{likeness}."
    camera = names[0] if len(names) == len({*cameras}) == 1 else None
    fields = {"kind": "group", "id": id, "camera": camera, "cause": "new_kind", "size": size}
    return _message(f"New group in {source}{where}", summary, source, time, nearest_label) | fields


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _message(
    title: str, summary: str, source: str, time: float, nearest_label: str | int | None
) -> Message:
    # Slack makes mentions and links of what stands in angle brackets, even with markup off.
    text = html.escape(printable(f"{title}: {summary}")[:_LONGEST_TEXT], quote=False)
    return {
        "text": text,
        **_AS_PLAIN_TEXT,
        "source": source,
        "time": iso_time(time),
        "summary": summary,
        "nearest_label": nearest_label,
    }
