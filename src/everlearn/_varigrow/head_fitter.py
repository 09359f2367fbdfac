"""Keeping the class statistics, and making the joint head from them. See `docs/varigrow.md`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from everlearn._core.block import Block, Features, Indices, Inputs, State, join
from everlearn._core.seeds import generator
from everlearn._frontend.base import FrontEnd
from everlearn._stats.assessment import Assessment, LeftOut
from everlearn._stats.class_statistics import ClassStatistics
from everlearn._stats.lda import Blend, Lda
from everlearn._stats.moments import ClassMoments
from everlearn._stats.novelty import NoveltyGauge
from everlearn._varigrow.expert import Expert
from everlearn._varigrow.experts_head import (
    ExpertFeatures,
    at_scale,
    examples,
    fit_on_experts,
)
from everlearn._varigrow.head import JointHead
from everlearn._varigrow.memory import Memory
from everlearn._varigrow.router import fit_router
from everlearn._varigrow.settings import VariGrowSettings
from everlearn._varigrow.stored_memory import StoredMemory

_SHRINKAGE, _PATCH_SHRINKAGE = 0.25, 0.1  # neighbouring patch features are so alike that more hides
_EXPERTS_WEIGHT, _LEARNED_FEATURES_WEIGHT = 0.1, 0.25  # more costs accuracy
_LEDGER_PER_IMAGE, _LEDGER_BOUNDS = 32, (4096, 2**20)  # for each image of memory_size
_FEW_IMAGES = 64
_MOST_HELD_OUT = 2048
_LONGEST_GAP, _MOST_CHECKED = 2048, 512  # images between checks of the stream, and that they keep


class Fit(NamedTuple):
    head: JointHead
    lda: Lda | None = None
    blend: Blend | None = None


class HeadFitter:
    def __init__(self, settings: VariGrowSettings, front_end: FrontEnd, memory: Memory) -> None:
        self._settings, self._front_end, self._memory = settings, front_end, memory
        self._patches: dict[int, Features] = {}
        width, rng = front_end.row_width, generator(settings.seed, "units")
        remembered = int(np.clip(_LEDGER_PER_IMAGE * settings.memory_size, *_LEDGER_BOUNDS))
        widen = not settings.on_patches
        self.statistics = ClassStatistics(max(width, 1), remembered, rng, widen=widen)
        self._checked = Assessment.empty(width, len(self.statistics.moments.scatter))
        self._added = self._due = 0

    def add(self, block: Block) -> None:
        """Take in a block that has been learned, before the memory does."""
        statistics, block = self.statistics, self._unseen(block)
        statistics.add(block)
        self._added += len(block)
        # With no stored images to hold out later, now is the only chance.
        if not self._settings.stores_images and self._added >= self._due and len(block):
            lda, known = self._analyse(statistics.moments), statistics.knows_well(block.targets)
            latest = Assessment.of(self._leave_out(lda, block[known]))
            self._checked = latest.after(self._checked, min(self._added // 2, _MOST_CHECKED))
            self._due = self._added + min(self._added // 8, _LONGEST_GAP)

    def remove(self, block: Block) -> None:
        """Take out those of these distinct images that were added, before the memory does."""
        statistics, stored = self.statistics, self._memory.stored()
        if len(spoiled := block.targets[statistics.ledger.holds(block)]):
            self._checked, self._due = self._checked.without(torch.from_numpy(spoiled)), 0
        if stored:  # the ledger may have let a stored image go
            statistics.remove(self._front_end.complete(stored[block.holds(stored)]))
        statistics.remove(self._front_end.complete(block[statistics.ledger.holds(block)]))
        self._patches = {}

    def counts(self, unlearned: Block, classes: int) -> Indices:
        """By class id, the different images that have been added or are `unlearned`."""
        waiting = self.statistics.unseen(self._memory.lacking(unlearned)).targets
        learned: Indices = self.statistics.moments.counts.numpy()
        return np.pad(learned, (0, classes - len(learned))) + np.bincount(
            waiting, minlength=classes
        )

    @property
    def refits_for_each_image(self) -> bool:
        """Among the first few images, each one tells much of the covariance."""
        return int(self.statistics.moments.counts.sum()) < _FEW_IMAGES

    def that_matter(self, waiting: Block) -> Block:
        """The waiting images that the head must know of: those of classes that have few."""
        counts = self.statistics.moments.counts.numpy()
        return waiting[~np.isin(waiting.targets, np.flatnonzero(counts >= _FEW_IMAGES))]

    def fit(self, panel: ExpertFeatures, unlearned: Block) -> Fit:
        lda, held_out = self._solve(unlearned)
        if lda is None:
            return Fit(JointHead())
        width, left_out = self.statistics.width, self._leave_out(lda, held_out)
        assessment = Assessment.of(left_out).after(self._checked, _MOST_HELD_OUT)
        head = JointHead(gauge=NoveltyGauge.fit(lda, width, assessment.signs))
        if self._settings.prediction == "mixture":
            if isinstance(self._memory, StoredMemory):
                head = head._replace(router=fit_router(self._memory, panel))
            return Fit(head, lda)
        blend = assessment.blend(lda, width)
        head = head._replace(on_rows=lda.discriminant(blend), units=self.statistics.units)
        if self._settings.on_patches:
            head = head._replace(tempering=assessment.tempering(lda, width, blend))
        return Fit(self._with_experts(head, panel, unlearned, lda.known), lda, blend)

    def with_arrivals(self, fit: Fit, arrivals: Block, classes: int) -> JointHead:
        """`fit`'s head, with a few more images in its class means."""
        head, arrivals = fit.head, self._unseen(arrivals)
        if not (fit.lda and head.gauge and len(arrivals)):
            return head
        lda = fit.lda.with_means_of(*self.statistics.columns(arrivals), classes)
        return head._replace(
            on_rows=lda.discriminant(fit.blend) if fit.blend else None,
            gauge=head.gauge._replace(means=lda.means[lda.known, : self.statistics.width]),
        )

    def left_out_probabilities(self, panel: ExpertFeatures) -> Tensor:
        """For each stored image, by the statistics of all the others; NaN if its class has none."""
        stored = self.stored()
        lda, _ = self._solve(stored[:0])
        assert lda
        return self._leave_out(lda, stored).probabilities()

    def stored(self) -> Block:
        """The memory's images, with their rows."""
        block = self._memory.stored() or self._front_end.nothing()
        return self._with_rows(block)

    def _with_rows(self, block: Block) -> Block:
        """Patch features are remembered, since few stored images change between two fits."""
        if block.rows is not None or not len(block):
            return self._front_end.complete(block)
        ids, known = block.ids.tolist(), self._patches
        new = self._front_end.complete(block[np.array([id_ not in known for id_ in ids])])
        assert new.rows is not None
        known = known | dict(zip(new.ids.tolist(), map(np.array, new.rows), strict=True))
        self._patches = {id_: known[id_] for id_ in ids}
        return replace(block, patches=np.stack([known[id_] for id_ in ids]))

    def _unseen(self, block: Block) -> Block:
        return self.statistics.unseen(self._front_end.complete(self._memory.lacking(block)))

    def _solve(self, unlearned: Block) -> tuple[Lda | None, Block]:
        """The analysis of all that has come, and images that it rests on and can leave out."""
        statistics, unlearned = self.statistics, self._unseen(unlearned)
        moments = statistics.moments.including(*statistics.columns(unlearned))
        stored = self._memory.stored() or unlearned[:0]
        stored = self._with_rows(stored[:: -(-len(stored) // _MOST_HELD_OUT) or 1])
        lda = self._analyse(moments) if moments.counts.any() else None
        return lda, join([stored, unlearned])

    def _analyse(self, moments: ClassMoments) -> Lda:
        width = self.statistics.width
        if not self._settings.on_patches:
            return Lda(moments, _SHRINKAGE * width**0.5)
        # Their faintest directions tell much, once there are more images than columns to show it.
        scarcity = min(width / max(int(moments.counts.sum()), 1), 1)
        return Lda(moments, _PATCH_SHRINKAGE * width**0.5 * scarcity**0.75)

    def _leave_out(self, lda: Lda, block: Block) -> LeftOut:
        images = torch.tensor(block.images, device="cpu")
        return LeftOut(lda, self.statistics.width, *self.statistics.columns(block), images)

    def _with_experts(
        self, head: JointHead, panel: ExpertFeatures, unlearned: Block, known: Tensor
    ) -> JointHead:
        if not self._settings.from_scratch:
            known = known & _has_several_looks(panel.experts, len(known))
        if known.sum() < 2:
            return head
        shown = examples(self._memory, panel, unlearned, self._settings)
        on_experts = fit_on_experts(shown, [expert.width for expert in panel.experts], known)
        if on_experts and shown.drawn is not None:
            on_experts = at_scale(on_experts, shown.features, self._logits_of(head, shown.drawn))
        learned = self._settings.from_scratch and self._settings.stores_images
        weight = _LEARNED_FEATURES_WEIGHT if learned else _EXPERTS_WEIGHT
        return head._replace(on_experts=on_experts, experts_weight=weight)

    def _logits_of(self, head: JointHead, drawn: Inputs) -> Tensor:
        inputs = torch.from_numpy(drawn)
        rows = self._front_end.trace(inputs).rows if self._settings.from_scratch else inputs
        logits = head.logits(rows, inputs)
        assert logits is not None
        return logits

    def state(self) -> State:
        kept = len(self._checked.targets)
        checked: State = {"kept": kept, "added": self._added, "due": self._due}
        room = 0 if self._settings.stores_images else max(_MOST_CHECKED - kept, 0)
        for name, values in self._checked._asdict().items():  # so that the file does not grow
            checked[name] = torch.cat([values, values.new_zeros(room, *values.shape[1:])])
        return {"statistics": self.statistics.state(), "checked": checked}

    def restore(self, state: State) -> None:
        self.statistics.restore(state["statistics"])
        if checked := state.get("checked"):  # from format 4 on
            unknown = np.full((checked["kept"], *self._checked.logits.shape[1:]), -np.inf, "f4")
            checked = {"logits": unknown, **checked}  # not every file has them
            saved = (torch.tensor(checked[name][: checked["kept"]]) for name in Assessment._fields)
            self._checked = Assessment(*saved)
            self._added, self._due = checked["added"], checked["due"]


def _has_several_looks(experts: Sequence[Expert], classes: int) -> Tensor:
    """On frozen features, experts have something to add only where one mean fits a class ill."""
    own = np.concatenate([expert.own_classes() for expert in experts])
    return torch.from_numpy(np.bincount(own, minlength=classes)[:classes] > 1)
