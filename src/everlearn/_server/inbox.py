"""What deserves a person's look: new groups, and then doubtful single images."""

import math
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlearn._classifier.correctable import Correctable
from everlearn._core.block import Block, Features, Indices
from everlearn._data.labels import Label
from everlearn._learner.predictor import Answers
from everlearn._monitor.groups import Group
from everlearn._server.database import Database
from everlearn._server.snapshot import Snapshot
from everlearn._server.traffic import MOST_WITH_TOKENS, Arrival, Traffic
from everlearn._stats.selection import most_useful

_FEWEST_IN_GROUP = 5
_MOST_RECONSIDERED, _MOST_TAUGHT = 300, 2000
_MOST_GUESSES = 3


@dataclass(frozen=True)
class OpenGroup:
    id: int
    nearest_label: Label | None
    members: list[Arrival]

    @property
    def cameras(self) -> list[str]:
        counts = Counter(member.camera for member in self.members if member.camera)
        return [name for name, _ in counts.most_common()]


@dataclass(frozen=True)
class Doubt:
    id: int
    name: str
    unknown: bool
    guesses: list[tuple[Label, float]]


class Inbox:
    def __init__(self, database: Database, traffic: Traffic) -> None:
        self._db, self._traffic = database, traffic
        self._lock = threading.Lock()

    def groups(self, found: list[Group], snapshot: Snapshot) -> list[OpenGroup]:
        """The monitor's groups, less what has been dealt with. Each keeps its id as it grows."""
        groups: list[OpenGroup] = []
        with self._lock:
            for group in found:
                if members := self._open_members(group, snapshot):
                    id_ = self._id_for(members, taken={each.id for each in groups})
                    self._traffic.set_group(id_, [member.id for member in members])
                    groups.append(OpenGroup(id_, group.nearest_label, members))
        return sorted(groups, key=lambda group: -len(group.members))

    def doubts(
        self, groups: list[OpenGroup], snapshot: Snapshot, learner: Correctable
    ) -> list[Doubt]:
        """Those that need review as the model answers now, the most useful to label first."""
        grouped = {member.id for group in groups for member in group.members}
        ids = [each.id for each in self._traffic.doubtful() if each.id not in grouped]
        if not (
            block := self._traffic.answerable(to_reconsider(ids, snapshot), snapshot.front_end)
        ):
            return []
        order, answers, unknown = in_order_of_use(block, snapshot, learner)
        doubts, classes = [], [*snapshot.counts]
        for row in order:
            chances = answers.probabilities[row]
            guesses = [
                (classes[k], float(chances[k])) for k in np.argsort(-chances)[:_MOST_GUESSES]
            ]
            doubts.append(Doubt(int(block.ids[row]), block.sources[row], unknown[row], guesses))
        return doubts

    def _open_members(self, group: Group, snapshot: Snapshot) -> list[Arrival]:
        kept = self._traffic.arrivals(group.image_ids)
        members = [each for each in kept if not each.taught and not each.dismissed]
        if members and any(each.taught for each in kept):
            block = self._traffic.answerable([each.id for each in members], snapshot.front_end)
            still_unknown = set(block.ids[snapshot.answer(block)[1]].tolist())
            members = [each for each in members if each.id in still_unknown]
        # A group that was dismissed comes back only once it has doubled.
        fewest = max(_FEWEST_IN_GROUP, sum(each.dismissed for each in kept))
        return members if len(members) >= fewest else []

    def _id_for(self, members: list[Arrival], taken: set[int]) -> int:
        earlier = Counter(each.group_id for each in members)
        for id_, _ in earlier.most_common():
            if id_ is not None and id_ not in taken:
                return id_
        fresh: int = self._db.note("groups", 0) + 1
        self._db.set_note("groups", fresh)
        return fresh


def to_reconsider(latest_first: Sequence[int], snapshot: Snapshot) -> list[int]:
    """Answering again takes time, so a few at a time are: others after each lesson."""
    ids, rng = latest_first[:MOST_WITH_TOKENS], np.random.default_rng(sum(snapshot.counts.values()))
    return [ids[row] for row in rng.permutation(len(ids))[:_MOST_RECONSIDERED]]


def in_order_of_use(
    block: Block, snapshot: Snapshot, learner: Correctable
) -> tuple[Indices, Answers, NDArray[np.bool_]]:
    """The rows that need review; the answers to all, and which are unknown."""
    answers, unknown, review = snapshot.answer(block)
    if len(rows := np.flatnonzero(review)):
        own = _flat(snapshot.front_end.complete(block[rows]))
        taught = _flat(learner.stored(learner.holdings().known[:_MOST_TAUGHT].tolist())[0])
        if taught.shape[1:] != own.shape[1:]:  # a rebuild has just ended
            taught = own[:0]
        rows = rows[most_useful(own, answers.probabilities[rows], taught)]
    return rows, answers, unknown


def _flat(block: Block) -> Features:
    inputs = block.inputs.astype(np.float32, copy=False)
    return inputs.reshape(len(block), math.prod(inputs.shape[1:]))
