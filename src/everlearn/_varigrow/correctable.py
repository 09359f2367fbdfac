"""VariGrow where it trains experts: its energies, its corrections and its description."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from everlearn._classifier.correctable import TYPICAL_PICTURES
from everlearn._classifier.suspects import Suspect, suspects_among
from everlearn._core.block import Block, Indices, State, join
from everlearn._core.errors import warn_caller
from everlearn._core.wording import counted
from everlearn._data.images import ImagesLike
from everlearn._data.labels import Label, respell
from everlearn._frontend.base import FrontEnd, Views
from everlearn._learner.graph import Graph, answering_graph
from everlearn._learner.journal import synchronised
from everlearn._learner.reporter import Reporter
from everlearn._monitor.contexts.description import first_seen, stream_history
from everlearn._nn.devices import full_precision
from everlearn._training.network_classifier import as_tensors
from everlearn._varigrow.committee import context_energies
from everlearn._varigrow.corrections import Corrector
from everlearn._varigrow.description import expert_sizes, pictures_of
from everlearn._varigrow.learner import GrowingClassifier


class ExpertClassifier(GrowingClassifier):
    @synchronised
    def energies(self, images: ImagesLike, *, calibrated: bool) -> NDArray[np.float32]:
        block, contexts = self._read(images), range(len(self._experts))
        columns = [np.zeros((0, len(contexts)), np.float32)]
        references = self._tracker.profiles
        for part in map(self._front_end.complete, block.split(self._batcher.block_size)):
            with torch.no_grad(), full_precision():
                if not calibrated:
                    energies = np.stack([self._energy(part.inputs, k) for k in contexts], 1)
                else:
                    energies = context_energies(
                        self._experts,
                        references,
                        as_tensors(Views(part.images, part.inputs, part.rows)),
                        self._settings,
                    ).numpy()
            columns.append(energies)
        return np.concatenate(columns)

    def _reference(self) -> Block | None:
        if not self._settings.stores_images:
            return None
        return join([self.stored()[0], *self._tracker.held, self._batcher.waiting])

    def _graph(self) -> Graph:
        groups = np.argwhere(self._tracker.census.counts)[:TYPICAL_PICTURES].tolist()
        each = TYPICAL_PICTURES // max(len(groups), 1)
        blocks = [self._memory.pictures(k, target, each) for k, target in groups]
        some = join([self._batcher.waiting[:1], *blocks])
        typical = some.images if self._front_end.spec else some.inputs
        return answering_graph(self.predictor(), typical, [self._committee])

    # Teaching

    def _reader(self, front_end: FrontEnd) -> FrontEnd:
        return front_end.steadying_ids()

    def _offer(self, stream: Block, labels: Sequence[Label], reporter: Reporter) -> None:
        if not self._teaching:
            reporter.enter_context(self.one_lesson())  # which ends with the call
        assert self._teaching
        labels = respell(labels, self._labels.by_id)
        for id_, source, label in zip(stream.ids.tolist(), stream.sources, labels, strict=True):
            self._teaching.note(id_, (source, label))
        super()._offer(stream, labels, reporter)

    def _take(self, part: Block, labels: Sequence[Label]) -> None:
        """An image has one label, the latest."""
        if not self._n_seen:
            return super()._take(replace(part, aliases=None), labels)
        corrector = self._corrector()
        part = corrector.as_known(part)
        ids, wrong = part.ids.tolist(), corrector.misplaced(part, labels)
        disagrees = len({*zip(ids, labels, strict=True)}) > len({*ids})
        if len(part) > 1 and (disagrees or corrector.would_empty(wrong)):  # then order matters
            for row in range(len(part)):
                self._take(part[row : row + 1], labels[row : row + 1])
            return None
        if len(wrong):
            self._drop_snapshot()
            corrector.unlearn(wrong)
        return super()._take(part, labels)

    # Correcting

    def _merge(self, names: Sequence[Label], into: Label) -> None:
        if len({*self._labels.ids([*names, *[into] * (into in self._labels)])}) > 1:
            self.flush()
        self._correct(lambda corrector: corrector.merge(names, into))

    def _forget(self, name: Label) -> None:
        self._correct(lambda corrector: corrector.forget(name))

    def _unlearn(self, wrong: Block) -> None:
        strangers = wrong[~self._was_taught(wrong)].distinct().targets
        self._correct(lambda corrector: corrector.unlearn(corrector.as_known(wrong)))
        with self._locks.step:
            doubts = [k for k in {*strangers.tolist()} if not self._heads.knows_by_id(k)]
        if count := int(np.isin(strangers, doubts).sum()):
            warn_caller(
                f"unlearn passed over {counted(count, 'image')} that may be older than this "
                "model's record, which holds its stored images and at most the latest "
                f"{self._settings.remembered:,} others; "
                "forget the class and teach it again to be rid of them"
            )

    def _suspects(self) -> list[Suspect]:
        if not (stored := self._memory.stored()):
            return []
        return suspects_among(stored, self._heads.left_out_probabilities(), self._labels)

    def _correct(self, correction: Callable[[Corrector], None]) -> None:
        def change() -> None:
            self._drop_snapshot()
            correction(self._corrector())

        self._change(change)

    @synchronised
    def stored(self, ids: Sequence[int] | None = None) -> tuple[Block, list[Label]]:
        self._check_fitted()
        block = join([self._memory.stored() or self._front_end.nothing()])
        block = block if ids is None else block[np.isin(block.ids, ids)]
        return block, self._labels.names(block.targets)

    def _counts(self) -> Indices:
        return self._labels.per_class(self._corrector().counts())

    @synchronised
    def _was_taught(self, block: Block) -> NDArray[np.bool_]:
        corrector = self._corrector()
        return corrector.knows(corrector.as_known(block).ids)

    def _held_ids(self) -> tuple[Indices, Indices, Indices]:
        stored, labels = self.stored()
        held = join([stored, *self._tracker.held, self._batcher.waiting])
        known = np.concatenate([held.ids, self._heads.statistics.ledger.ids])
        once = np.sort(np.unique(stored.ids, return_index=True)[1])
        return known, stored.ids[once], self._labels.ids(labels)[once]

    def _corrector(self) -> Corrector:
        holders = self._experts, self._memory, self._heads, self._tracker, self._batcher
        return Corrector(self._labels, *holders)

    # Describing

    def _details(self, pictures: int) -> State:
        labels, census = self._labels, self._tracker.census
        waiting = join([*self._tracker.undecided, self._batcher.waiting]).targets
        details = stream_history(self._tracker, len(self._batcher.waiting))
        each = zip(details["contexts"], self._experts, census.counts, strict=True)
        for context, expert, counts in each:
            context |= expert_sizes(expert, self._plan.widths)
            context["class_counts"] = labels.per_class(counts).tolist()
        shown = pictures_of(labels, census, self._memory, pictures)
        details["pictures"] = [*shown] if pictures and self.image_shape_ else []
        firsts = first_seen(census, waiting, self._n_seen, len(labels))
        details["first_seen"] = firsts[labels.ids(labels.classes())].tolist()
        details["class_counts"] = self._counts().tolist()
        return super()._details(pictures) | details
