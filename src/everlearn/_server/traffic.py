"""The latest images that were answered: the monitor's input, and the review queue."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load, save

from everlearn._classifier.correctable import Holdings
from everlearn._core.arrays import Floats
from everlearn._core.block import Block, join
from everlearn._data.labels import Label
from everlearn._frontend.base import FrontEnd
from everlearn._server.database import AMONG, Database
from everlearn._server.snapshot import reading_of

_BOTH = "arrivals JOIN images USING (id)"
MOST_WITH_TOKENS = 1000  # they are large, and only an image under review is answered again
_OPEN = "NOT taught AND NOT dismissed"
_NEW_ARRIVAL = """
INSERT INTO arrivals (position, id, name, time, target, confidence, unknown, review, camera)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"""


class Answer(NamedTuple):
    label: Label
    confidence: float
    novelty: float
    unknown: bool
    review: bool


class Answered(NamedTuple):
    """Images in the order of their request."""

    block: Block
    answers: list[Answer]
    maps: Floats | None


class Stretch(NamedTuple):
    """Some of the traffic, in order, up to the position `end`."""

    end: int
    block: Block
    cameras: list[str | None]
    times: list[float]


class Arrival(NamedTuple):
    """One image, however often it was sent."""

    id: int
    name: str
    dismissed: bool
    taught: bool
    group_id: int | None
    camera: str


class Traffic:
    """An image's position counts those that were answered before it."""

    def __init__(self, database: Database, keep: int) -> None:
        self._db, self.keep = database, keep
        self.count: int = database.note("answered", 0)

    def add(
        self,
        parts: list[Answered],
        camera: str,
        time: float,
        front_end: FrontEnd,
        model: Callable[[], Holdings],
    ) -> None:
        """Their blocks have the ids, aliases and pictures of lessons."""
        block, db = join(part.block for part in parts), self._db
        assert block.aliases is not None
        assert block.pictures is not None
        answers = [answer for part in parts for answer in part.answers]
        with db.transaction():  # under whose lock a change is published
            held = model()
            taught = (held.knows(block.ids) | held.knows(block.aliases)).tolist()
            for row, (label, confidence, _, *flags) in enumerate(answers):
                id_, alias = int(block.ids[row]), int(block.aliases[row])
                db("INSERT OR IGNORE INTO images (id, alias) VALUES (?, ?)", id_, alias)
                db("UPDATE images SET taught = ? WHERE id = ?", taught[row], id_)
                db("INSERT OR IGNORE INTO pictures VALUES (?, ?)", id_, block.pictures[row])
                arrival = self.count + row, id_, block.sources[row], time, held.class_id(label)
                db(_NEW_ARRIVAL, *arrival, confidence, *flags, camera)
            self._keep_reading(block, front_end)
            self._keep_tokens(block[np.array([each.review for each in answers])], front_end)
            earlier = db.value("SELECT answered FROM cameras WHERE name = ?", camera) or 0
            db("REPLACE INTO cameras VALUES (?, ?, ?)", camera, earlier + len(block), time)
            db.set_note("answered", self.count + len(block))
        self.count += len(block)

    def trim(self, examined: int) -> None:
        """Drop the oldest, but none that the monitor has yet to see."""
        end = min(self.count - self.keep, examined)
        with self._db.transaction():
            self.release(self._db.delete("arrivals WHERE position < ?", end))

    def release(self, ids: Sequence[int]) -> None:
        """Delete these images, unless the traffic or an alarm still shows them."""
        unused = " AND ".join(
            f"NOT EXISTS (SELECT 1 FROM {table} WHERE {table}.id = images.id)"
            for table in ("arrivals", "alarm_pictures")
        )
        self._db(f"DELETE FROM images WHERE id {AMONG} AND {unused}", list(ids))

    def next_after(self, start: int, most: int, front_end: FrontEnd) -> Stretch | None:
        """The images from position `start` on."""
        fields, order = "id, name, nullif(camera, ''), time, position", "ORDER BY position LIMIT ?"
        rows = self._db(f"SELECT {fields} FROM arrivals WHERE position >= ? {order}", start, most)
        if not rows:
            return None
        block = self._block(rows, front_end)
        ids = {*block.ids.tolist()}
        kept = [row for row in rows if row[0] in ids]
        return Stretch(rows[-1][4] + 1, block, [row[2] for row in kept], [row[3] for row in kept])

    def block(self, ids: Sequence[int], front_end: FrontEnd) -> Block:
        """What the front end makes of those that are still kept, the latest first."""
        return self._block(self.arrivals(ids), front_end)

    def answerable(self, ids: Sequence[int], front_end: FrontEnd) -> Block:
        """`block`, with its tokens. Those that were not kept are made from the pictures."""
        block, shape = self.block(ids, front_end), front_end.token_shape
        if not (shape and block):
            return block
        found = self._by_id("content FROM tokens", ids, f"AND reading = '{reading_of(front_end)}'")
        if again := self._read_again([k for k in block.ids.tolist() if k not in found], front_end):
            found |= self._keep_tokens(again, front_end)
        block = block[np.isin(block.ids, [*found])]
        tokens = np.frombuffer(b"".join(found[id_] for id_ in block.ids.tolist()), np.int8)
        return replace(block, tokens=tokens.reshape(-1, *shape))

    def lesson(self, ids: Sequence[int], front_end: FrontEnd) -> Block:
        """`block`, as if it had been read for a lesson."""
        block = self.answerable(ids, front_end)
        pictures, aliases = self.pictures(ids), self._by_id("alias FROM images", ids)
        ids = (block := block[np.isin(block.ids, [*aliases])]).ids.tolist()
        files = np.array([pictures[id_] for id_ in ids], object)
        return replace(
            block,
            findings=None,
            pictures=files,
            aliases=np.array([aliases[k] for k in ids], np.int64),
        )

    def pictures(self, ids: Sequence[int]) -> dict[int, bytes]:
        return self._by_id("content FROM pictures", ids)

    def unread(self, front_end: FrontEnd) -> list[int]:
        """Those that it would have to read from their pictures."""
        read = "SELECT id FROM readings WHERE reading = ?"
        return self._db.column(f"SELECT id FROM arrivals EXCEPT {read}", reading_of(front_end))

    def not_kept(self, ids: Sequence[int]) -> list[int]:
        return self._db.column(
            "SELECT value FROM json_each(?) EXCEPT SELECT id FROM images", [*ids]
        )

    def arrivals(self, ids: Sequence[int]) -> list[Arrival]:
        return self._select(f"id {AMONG}", list(ids))

    def members(self, group_id: int) -> list[Arrival]:
        return self._select(f"group_id = ? AND {_OPEN}", group_id)

    def doubtful(self) -> list[Arrival]:
        """As they were answered at the time. The model may have learned better since."""
        return self._select(f"{_OPEN} AND review")

    def set_dismissed(self, ids: Sequence[int], dismissed: bool) -> None:
        self._db(f"UPDATE images SET dismissed = ? WHERE id {AMONG}", dismissed, list(ids))

    def set_group(self, group_id: int, ids: Sequence[int]) -> None:
        with self._db.transaction():
            self._db("UPDATE images SET group_id = NULL WHERE group_id = ?", group_id)
            self._db(f"UPDATE images SET group_id = ? WHERE id {AMONG}", group_id, list(ids))

    def span(self) -> tuple[float, float] | None:
        """The times of the first and the last image that are kept."""
        first, last = self._db("SELECT min(time), max(time) FROM arrivals")[0]
        return None if first is None else (first, last)

    def tallies(self, seconds: int, camera: str | None) -> list[tuple[int, int, int, int]]:
        """For each period of so many seconds: its start, first position, images and unknowns."""
        fields = "CAST(time / ?1 AS INTEGER) * ?1, min(position), count(*), sum(unknown)"
        own = "camera = coalesce(?2, camera)"
        return self._db(f"SELECT {fields} FROM arrivals WHERE {own} GROUP BY 1", seconds, camera)

    def class_counts(self) -> list[tuple[int | None, int]]:
        """By class id."""
        return self._db("SELECT target, count(*) FROM arrivals WHERE NOT unknown GROUP BY target")

    def _select(self, where: str, *values: object) -> list[Arrival]:
        """The latest first."""
        fields = f"max(position), {', '.join(Arrival._fields)}"  # the others are from that row
        statement = f"SELECT {fields} FROM {_BOTH} WHERE {where} GROUP BY id ORDER BY 1 DESC"
        return [Arrival(*row[1:]) for row in self._db(statement, *values)]

    def _by_id(self, what: str, ids: Sequence[int], more: str = "") -> dict[int, Any]:
        return dict(self._db(f"SELECT id, {what} WHERE id {AMONG} {more}", list(ids)))

    def _block(self, images: Sequence[tuple[Any, ...]], front_end: FrontEnd) -> Block:
        """Of ids and names. Those that another front end answered are read from their pictures."""
        ids, own = [image[0] for image in images], f"AND reading = '{reading_of(front_end)}'"
        found = self._by_id("content FROM readings", ids, own)
        if again := self._read_again([id_ for id_ in ids if id_ not in found], front_end):
            found |= self._keep_reading(again, front_end)
        if not (kept := [image[:2] for image in images if image[0] in found]):
            return front_end.nothing()
        parts, (ids_kept, names) = [load(found[id_]) for id_, _ in kept], zip(*kept, strict=True)
        if found_spots := [part["findings"] for part in parts if "findings" in part]:
            parts = [{"findings": np.full_like(found_spots[0], np.nan), **part} for part in parts]
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        targets, sources = np.zeros(len(kept), np.int64), np.array(names, object)
        return Block(**arrays, targets=targets, ids=np.array(ids_kept, np.int64), sources=sources)

    def _read_again(self, ids: Sequence[int], front_end: FrontEnd) -> Block | None:
        if not (pictures := self.pictures(ids)):
            return None
        return replace(front_end.read([*pictures.values()]), ids=np.array([*pictures]))

    def _keep_tokens(self, block: Block, front_end: FrontEnd) -> dict[int, bytes]:
        if block.tokens is None:
            return {}
        packed = dict(zip(block.ids.tolist(), map(bytes, block.tokens), strict=True))
        statement = "INSERT OR REPLACE INTO tokens SELECT id, ?, ? FROM images WHERE id = ?"
        with self._db.transaction():
            for id_, content in packed.items():
                self._db(statement, reading_of(front_end), content, id_)
            latest = "SELECT max(rowid) FROM tokens"
            self._db(f"DELETE FROM tokens WHERE rowid <= ({latest}) - ?", MOST_WITH_TOKENS)
        return packed

    def _keep_reading(self, block: Block, front_end: FrontEnd) -> dict[int, bytes]:
        arrays = {"images": block.images, "features": block.features, "findings": block.findings}
        packed = {
            id_: save({name: a[row, None].copy() for name, a in arrays.items() if a is not None})
            for row, id_ in enumerate(block.ids.tolist())
        }
        statement = "INSERT OR IGNORE INTO readings SELECT id, ?, ? FROM images WHERE id = ?"
        with self._db.transaction():
            for id_, content in packed.items():
                self._db(statement, reading_of(front_end), content, id_)
        return packed
