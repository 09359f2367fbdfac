"""Between a record and its experts: their tokens, when they train, and what they say now."""

from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from everlearn._classifier.edition import Edition
from everlearn._classifier.knowledge import Knowledge, in_parts
from everlearn._core.arrays import Floats
from everlearn._core.block import Block, Features, Indices, Tokens
from everlearn._core.seeds import generator
from everlearn._experts.panel import Panel
from everlearn._experts.rounds import Round
from everlearn._stats.copies import near_copies
from everlearn._stats.exam import Retake
from everlearn._stats.head import Fit
from everlearn._store.lessons import Lessons
from everlearn._store.records import Kept, Records
from everlearn._store.token_cache import TokenCache

_MOST_BYTES, _MOST_IMAGES, _SPARE = 200 * 2**20, 4096, 1024
_FEWEST_LESSONS = 48
_NEWS_AT_A_FLUSH, _FEWEST_NEWS, _MOST_NEWS = 0.2, 24, 1024
_GROWTH_IN_STREAM = 4


class Tutor:
    """A model whose front end gives no tokens has one too, with nothing to do."""

    def __init__(self, path: Path | None = None) -> None:
        """`path` is where tokens may have been saved."""
        self._path, self._cache = path, TokenCache(0)
        self._of_news: tuple[Panel, dict[int, Features]] = Panel(), {}
        self._retaken: tuple[Panel, Fit, Retake] | None = None

    def cache(self, edition: Edition) -> TokenCache:
        if self._cache.reading != edition.reading_key:
            self._cache = TokenCache(edition.reading_key, self._path)
        return self._cache

    def keep(self, knowledge: Knowledge, block: Block) -> None:
        """The tokens of lessons that have just been read."""
        if block.tokens is not None:
            cache = self.cache(knowledge.edition)
            cache.put(dict(zip(block.ids.tolist(), map(bytes, block.tokens), strict=True)))
            if len(cache) > _most(knowledge) + 1.5 * _SPARE:
                cache.trim(needed(knowledge), _SPARE)

    def is_due(self, knowledge: Knowledge, *, flushing: bool) -> bool:
        """Rounds come ever further apart, so that their cost stays a share of the lessons'."""
        edition = knowledge.edition
        has_tokens = edition.settings.attends and edition.front_end.token_shape
        if not has_tokens or len(knowledge.labels.classes()) < 2:
            return False
        panel, count = knowledge.panel, len(_with_pictures(knowledge))
        if count < _FEWEST_LESSONS or (panel.readout and count < knowledge.class_counts().sum()):
            return False  # no round could teach again what these experts know
        if flushing:
            least = min(max(_NEWS_AT_A_FLUSH * panel.n_lessons, _FEWEST_NEWS), _MOST_NEWS)
        else:
            least = min((_GROWTH_IN_STREAM - 1) * panel.n_lessons, _MOST_IMAGES)
        return count - panel.n_lessons >= least

    def round(self, knowledge: Knowledge, lessons: Lessons, fit: Fit, position: int) -> Round:
        records, settings = sample(knowledge), knowledge.edition.settings
        block = knowledge.block(lessons, records)
        groups = near_copies(block.inputs, block.targets)
        return Round(
            knowledge.panel,
            self.tokens(knowledge, lessons, records["id"]),
            block.ids,
            records["target"].astype(np.int64),
            block.targets,
            records["position"].copy(),
            groups,
            partial(_left_out, fit, block, groups),
            position,
            len(_with_pictures(knowledge)),
            settings,
            generator(settings.seed, "round", position),
        )

    def stands(self, due: Round, knowledge: Knowledge, position: int) -> bool:
        """Whether all that a round has read is still as it was."""
        now = knowledge.index.find(due.ids)
        is_same = (now["target"] == due.targets) & (now["position"] == due.positions)
        is_own = due.panel.key == knowledge.panel.key and due.settings == knowledge.edition.settings
        return bool(is_own and due.until <= position and is_same.all())

    def present(self, knowledge: Knowledge, lessons: Lessons, position: int) -> Panel:
        """The panel, with the lessons since its round in its class means."""
        if not (panel := knowledge.panel).readout:
            return panel
        records = sample(knowledge)
        news = records.compress(records["position"] >= panel.until)
        known = self._of_news[1] if self._of_news[0] is panel else {}
        for part in in_parts(news[~np.isin(news["id"], [*known])], 256):
            each = zip(
                part["id"].tolist(), self.tokens(knowledge, lessons, part["id"]), strict=True
            )
            # One by one, so that they are the same to the bit whatever they came with.
            known |= {id_: panel.features_of(tokens[None])[0] for id_, tokens in each}
        self._of_news = panel, {id_: known[id_] for id_ in news["id"].tolist()}
        features = np.array([*self._of_news[1].values()]).reshape(-1, len(panel.readout.centre))
        return panel.including(features, news["target"].astype(np.int64), position)

    def retake(self, knowledge: Knowledge, panel: Panel, lessons: Lessons, fit: Fit) -> Retake:
        """Of the lessons that rounds have held out. `fit` is of the `knowledge`."""
        if self._retaken and self._retaken[0] is panel and self._retaken[1] is fit:
            return self._retaken[2]
        records = knowledge.with_rows()
        _, rows, places = np.intersect1d(
            records["position"], panel.trials.positions, return_indices=True
        )
        block, trials = knowledge.block(lessons, records[rows]), panel.trials.select(places)
        groups = np.unique(trials.groups, return_inverse=True)[1]
        plain = fit.left_out_probabilities(block, groups)
        retake = Retake.of(block.targets, groups, plain, trials.revised(plain, knowledge.standing))
        self._retaken = panel, fit, retake
        return retake

    def tokens(self, knowledge: Knowledge, lessons: Lessons, ids: Indices) -> Tokens:
        """Those that are not in the cache are made again from the stored pictures."""
        cache, front_end = self.cache(knowledge.edition), knowledge.edition.front_end
        tokens = np.zeros((len(ids), *(front_end.token_shape or ())), np.int8)
        for start in range(0, len(ids), 128):
            some = ids[start : start + 128].tolist()
            found = cache.get(some)
            if lacking := [id_ for id_ in some if id_ not in found]:
                read = front_end.read(lessons.need("picture", lacking))
                found |= zip(lacking, map(bytes, np.asarray(read.tokens)), strict=True)
                cache.put(found)
            own = np.frombuffer(b"".join(found[id_] for id_ in some), np.int8)
            tokens[start : start + 128] = own.reshape(-1, *tokens.shape[1:])
        return tokens


def sample(knowledge: Knowledge) -> Records:
    """The lessons that experts learn from."""
    return knowledge.sample(_most(knowledge), _with_pictures(knowledge))


def needed(knowledge: Knowledge) -> set[int]:
    return {*sample(knowledge)["id"].tolist()}


def _most(knowledge: Knowledge) -> int:
    size = int(np.prod(knowledge.edition.front_end.token_shape or 1))
    return min(_MOST_IMAGES, _MOST_BYTES // size)


def _with_pictures(knowledge: Knowledge) -> Records:
    records = knowledge.index.all()
    return records.compress(records["kept"] == Kept.ALL)


def _left_out(fit: Fit, block: Block, groups: Indices, rows: NDArray[np.bool_]) -> Floats:
    return np.asarray(fit.left_out_logits(block[rows], groups[rows]))
