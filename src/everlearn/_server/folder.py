"""The server's folder, kept in step with its model. `edit` uses it too, without the web extra."""

import os
import zlib
from contextlib import closing
from pathlib import Path
from typing import Literal

import numpy as np

from everlearn._classifier.correctable import Correctable, Holdings
from everlearn._core.errors import FileError, reason
from everlearn._core.files import remove_leftovers
from everlearn._data.labels import Label
from everlearn._server.database import AMONG, Database
from everlearn._server.migration import migrate
from everlearn._server.privacy import keep_private
from everlearn._storage.stored import learner_of
from everlearn._workspace.workspace import Workspace

Kind = Literal["change", "removal", "undo", "redo", "outside"]
MONITOR, OUTBOX, _DATABASE = "monitor.safetensors", "outbox.sqlite", "review.sqlite"


def state_folder(model: Path) -> Path:
    return Path(f"{os.path.realpath(model)}.serve")


def open_folder(workspace: Workspace) -> Database:
    folder = state_folder(workspace.path)
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        (folder / _DATABASE).touch()  # SQLite gives its other files the mode of this one
    except OSError as error:
        raise FileError(f"cannot make {folder}: {reason(error)}; or give --no-state") from None
    keep_private(folder, *folder.iterdir())  # a copy, or an earlier release, leaves them open
    remove_leftovers(folder / MONITOR)
    database = Database(folder / _DATABASE)
    if (labels := migrate(database, workspace)) is not None:
        follow_classes(database, labels, "redo")
    return database


def follow(db: Database, learner: Correctable, held: Holdings, *, is_undo: bool = False) -> None:
    """Mark the arrivals that the model knows, or has had removed; the rest are up for review.

    One that it was taught, and that not even its history holds any more, is erased.
    """
    table = np.array(db("SELECT id, alias, taught FROM images"), np.int64).reshape(-1, 3)
    names, was_taught = table[:, :2], table[:, 2] > 0
    taught = held.knows(names).any(1)
    if (lapsed := was_taught & ~taught).any():
        removed, logged = (np.isin(names, each).any(1) for each in learner.past_ids())
        taught |= lapsed & removed
        gone = lapsed & ~logged & (not is_undo)
        db(f"DELETE FROM images WHERE id {AMONG}", names[gone, 0].tolist())
    moved = names[taught != was_taught, 0].tolist()
    db(f"UPDATE images SET taught = NOT taught WHERE id {AMONG}", moved)


def follow_classes(db: Database, labels: list[Label | None], kind: Kind) -> None:
    """Answers and alarms hold class ids, and so follow renames, merges, undo and redo.

    They let go of an id that is given out again after an undo, or that another command has moved.
    """
    old, new = db.note("classes", []), [zlib.crc32(ascii(label).encode()) for label in labels]
    moved = [k for k, key in enumerate(new[: len(old)]) if kind == "outside" and key != old[k]]
    stale = [] if kind == "redo" else [*moved, *range(len(old), len(new))]
    for table in ("arrivals", "alarms"):
        db(f"UPDATE {table} SET target = NULL WHERE target {AMONG}", stale)
    db.set_note("classes", new)


def erase(db: Database, learner: Correctable) -> None:
    """Before its history goes, delete all that the folder has of the images that were removed."""
    held, removed = learner.holdings(), learner.past_ids()[0].tolist()
    known = held.known.tolist()
    with db.transaction():
        follow(db, learner, held)
        among = f"(id {AMONG} OR alias {AMONG}) AND id NOT {AMONG}"
        db(f"DELETE FROM images WHERE {among}", removed, removed, known)
        for table in ("alarm_pictures", "confirmed"):
            strays = f"id NOT {AMONG} AND id NOT IN (SELECT id FROM images)"
            db(f"DELETE FROM {table} WHERE {strays}", known)
        db.set_note("model", {**db.note("model", {}), "change": ""})  # it may name a class


def erase_beside(workspace: Workspace) -> None:
    """`erase`, where no server has the folder open. The monitor starts again from the traffic."""
    folder, learner = state_folder(workspace.path), learner_of(workspace.model)
    if folder.is_dir() and isinstance(learner, Correctable):
        with closing(open_folder(workspace)) as database:
            erase(database, learner)
            database.scrub()
        (folder / MONITOR).unlink(missing_ok=True)
