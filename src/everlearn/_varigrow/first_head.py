"""The joint head of models from before format 4, which must go on answering as they did.

From scratch with stored images they have no class statistics, and the experts' features stand in.
"""

import numpy as np
import torch
from torch import Tensor

from everlearn._core.block import Block, Indices, State, join
from everlearn._stats.assessment import Assessment, LeftOut
from everlearn._stats.discriminant import Discriminant, fit_discriminant
from everlearn._stats.first_head import PrequentialCalibrator, first_variants, tuned_on
from everlearn._stats.lda import Lda
from everlearn._stats.moments import ClassMoments
from everlearn._stats.novelty import NoveltyGauge
from everlearn._varigrow.experts_head import Examples, ExpertFeatures, at_scale, examples
from everlearn._varigrow.head import JointHead
from everlearn._varigrow.head_fitter import Fit, HeadFitter

_EXPERTS_WEIGHT = 0.1
_FILTER_SHRINKAGE = 0.01
_SHRINKAGE = 0.25


class FirstHeadFitter(HeadFitter):
    """Only ever made to `restore`."""

    _calibrator: PrequentialCalibrator | None = None

    def add(self, block: Block) -> None:
        if self._calibrator:
            statistics, block = self.statistics, self._front_end.complete(block)
            for batch in block.split(self._settings.batch_size):
                known = statistics.columns(batch[statistics.knows_well(batch.targets)])
                self._calibrator.check(statistics.moments, *known, len(batch))
                super().add(batch)
        elif self._front_end.row_width:
            super().add(block)

    def remove(self, block: Block) -> None:
        if self._front_end.row_width:
            super().remove(block)

    def counts(self, unlearned: Block, classes: int) -> Indices:
        if self._front_end.row_width:
            return super().counts(unlearned, classes)
        known = join([self._memory.stored() or unlearned[:0], unlearned]).distinct()
        return np.bincount(known.targets, minlength=classes)

    @property
    def refits_for_each_image(self) -> bool:
        return True

    def that_matter(self, waiting: Block) -> Block:
        return waiting

    def fit(self, panel: ExpertFeatures, unlearned: Block) -> Fit:
        shown = examples(self._memory, panel, unlearned, self._settings)
        if self._front_end.row_width:
            head = self._on_rows(panel, unlearned, shown)
        elif self._settings.memory_size and len(shown.targets):
            lda, rows = _on_open_features(panel, shown)
            images = join([self._memory.stored() or unlearned[:0], unlearned]).images
            width, pictures = rows.shape[1], torch.tensor(images, device="cpu")
            signs = Assessment.of(LeftOut(lda, width, rows, shown.targets, pictures)).signs
            on_experts = fit_discriminant(shown.features, shown.targets, panel.classes)
            head = JointHead(on_experts=on_experts, gauge=NoveltyGauge.fit(lda, width, signs))
        else:
            head = JointHead()
        return Fit(JointHead(gauge=head.gauge) if self._settings.prediction == "mixture" else head)

    def left_out_probabilities(self, panel: ExpertFeatures) -> Tensor:
        if self._front_end.row_width:
            return super().left_out_probabilities(panel)
        stored = self._memory.stored()
        assert stored
        shown = examples(self._memory, panel, stored[:0], self._settings)
        lda, rows = _on_open_features(panel, shown)
        pictures = torch.tensor(stored.images, device="cpu")
        return LeftOut(lda, rows.shape[1], rows, shown.targets, pictures).probabilities()

    def _on_rows(self, panel: ExpertFeatures, unlearned: Block, shown: Examples) -> JointHead:
        statistics, (lda, held_out) = self.statistics, self._solve(unlearned)
        if lda is None:
            return JointHead()
        latest = Assessment.of(self._leave_out(lda, held_out))
        signs = latest.after(self._checked, len(held_out) + 512).signs
        moments = statistics.moments.including(*statistics.columns(self._unseen(unlearned)))
        moments = moments.with_room(panel.classes)
        on_rows: Discriminant
        if self._calibrator:
            on_rows = self._calibrator.best(moments)
        else:
            rows = statistics.columns(join([self.stored(), self._unseen(unlearned)]))
            on_rows = tuned_on(moments, self._variants, *rows)
        gauge = NoveltyGauge.fit(lda, statistics.width, signs) if len(signs) else None
        head = JointHead(on_rows, statistics.units, gauge=gauge)
        shown_classes = shown.targets.bincount(minlength=panel.classes) > 0
        if not (self._settings.memory_size and shown_classes[moments.counts > 0].all()):
            return head
        on_experts = fit_discriminant(shown.features, shown.targets, panel.classes)
        if shown.drawn is not None:
            on_experts = at_scale(on_experts, shown.features, self._logits_of(head, shown.drawn))
        on_rows, on_experts = (
            on_rows.scaled(1 - _EXPERTS_WEIGHT),
            on_experts.scaled(_EXPERTS_WEIGHT),
        )
        return head._replace(on_rows=on_rows, on_experts=on_experts)

    def state(self) -> State:
        if not self._front_end.row_width:
            return {}
        state = super().state()
        state["statistics"]["angles"] = self._variants[-1].by_angle
        return state | ({"checks": self._calibrator.state()} if self._calibrator else {})

    def restore(self, state: State) -> None:
        if not self._front_end.row_width:
            return
        super().restore(state)
        width, columns = self.statistics.width, len(self.statistics.moments.scatter)
        self._variants = first_variants(width, columns, angles=state["statistics"].get("angles"))
        if "checks" in state:
            shrinkage = _FILTER_SHRINKAGE if self._settings.from_scratch else None
            self._calibrator = PrequentialCalibrator(self._variants, shrinkage, state["checks"])


def _on_open_features(panel: ExpertFeatures, shown: Examples) -> tuple[Lda, Tensor]:
    rows = shown.features[:, torch.cat([expert.open_features() for expert in panel.experts])]
    moments = ClassMoments.empty(rows.shape[1]).including(rows, shown.targets)
    return Lda(moments.with_room(panel.classes), _SHRINKAGE * rows.shape[1] ** 0.5), rows
