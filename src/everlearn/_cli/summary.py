"""Saying what a model holds. `everlearn inspect` reads only the header, and loads no tensor."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from everlearn._cli import terminal
from everlearn._core.events import Event
from everlearn._core.wording import counted, listed
from everlearn._storage import model_file
from everlearn._storage.header import SUMMARY_FIELDS

_CLASSES_SHOWN = 20
_OUTCOMES = {
    "new_context": "new context {}",
    "return": "back to context {}",
    "max_contexts": "a change, but max_contexts is reached; staying in context {}",
}


def run_inspect(path: Path, as_json: bool) -> None:
    header = model_file.read_header(path)
    if as_json:
        shown = (*SUMMARY_FIELDS, "format_version", "library_version")
        terminal.result_json({name: header.get(name) for name in shown})
        return
    terminal.table(
        [
            ("method", header["method"]),
            ("classes", listed([*map(str, header["classes"])], _CLASSES_SHOWN) or "none"),
            ("images seen", f"{header['n_seen']:,}"),
            ("contexts", header["n_contexts"]),
            ("parameters", f"{header['parameters']:,}"),
            ("working size", "x".join(map(str, header["image_shape"] or ["not fixed yet"]))),
        ]
    )
    terminal.result()
    terminal.result("Changes" if header["events"] else "No change of context")
    for event in header["events"]:
        terminal.result(f"  {describe(event)}")
    terminal.result()
    terminal.result("Settings")
    terminal.table([(f"  {name}", value) for name, value in header["settings"].items()])


def print_events(events: Iterable[Event], as_json: bool) -> None:
    for event in map(asdict, events):
        if as_json:
            terminal.result_json_line(event)
        else:
            terminal.result(f"Change {describe(event)}")


def print_saved(deed: str, model: Any, path: Path, as_json: bool = False) -> None:
    classes = f"{counted(len(model.classes_), 'class')}, " if hasattr(model, "classes_") else ""
    line = f"{deed} Saved {path}: {model.method}, {classes}{counted(model.n_contexts_, 'context')}."
    (terminal.note if as_json else terminal.result)(line)


def describe(event: Mapping[str, Any]) -> str:
    if event["kind"] == "drift":
        return f"near image {event['start']:,}: {event['causes'][0].replace('_', ' ')}"
    outcome = _OUTCOMES.get(event["kind"], "context {}").format(event["context"])
    return f"near image {event['start']:,}: {outcome} (seen in {', '.join(event['causes'])})"
