"""`everlearn alarms`, and how an alarm is printed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from everlearn._cli import terminal
from everlearn._cli.watch_decisions import decide
from everlearn._cli.watch_state import check_is_state
from everlearn._core.block import State
from everlearn._core.errors import InputError
from everlearn._core.events import Event
from everlearn._monitor.internals import alarms_of, statuses_of
from everlearn._monitor.monitor import Monitor
from everlearn._registry import load


def run_alarms(state: Path, decisions: Mapping[str, int | None], as_json: bool) -> None:
    asked = [(action, alarm) for action, alarm in decisions.items() if alarm is not None]
    if len(asked) > 1:
        raise InputError("give only one of --accept, --close and --reopen")
    check_is_state(state)
    if asked:
        (terminal.note if as_json else terminal.result)(decide(state, *asked[0]))
        if not as_json:
            return
    monitor = load(state)
    alarms = alarm_records(monitor, monitor.events_)
    if as_json:
        for alarm in alarms:
            print_alarm(alarm, as_json)
    elif alarms:
        rows = [
            (x["id"], _local(x["time"]), x["camera"] or "-", x["status"], x["summary"])
            for x in alarms
        ]
        terminal.table([("id", "time", "camera", "status", "summary"), *rows])
    else:
        terminal.result("No alarms.")


def alarm_records(monitor: Monitor, events: Sequence[Event]) -> list[State]:
    """Only the latest alarms keep their details, so an old one's summary is its cause."""
    if not events:
        return []
    latest, statuses = {each["sample"]: each for each in alarms_of(monitor)}, statuses_of(monitor)
    return [
        {
            "id": event.sample,
            **asdict(event),
            "status": statuses[event.sample],
            "summary": details.get("summary", event.causes[0]),
            "nearest_label": details.get("nearest_label"),
            "sources": details.get("sources", []),
        }
        for event in events
        for details in [latest.get(event.sample, {})]
    ]


def print_alarm(alarm: State, as_json: bool) -> None:
    if as_json:
        terminal.result_json_line(alarm)
        return
    camera = f", camera {alarm['camera']}" if alarm["camera"] else ""
    terminal.result(f"Alarm {alarm['id']} at {_local(alarm['time'])}{camera}")
    terminal.result(f"  Change near image {alarm['start']:,}: {alarm['summary']}")
    terminal.result(f"  See {', '.join(alarm['sources'][:3])}")


def _local(time: float | None) -> str:
    return "-" if time is None else f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"
