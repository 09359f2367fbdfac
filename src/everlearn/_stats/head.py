"""From fixed features to a score for each class, and to novelty. See `docs/varigrow.md`."""

from typing import NamedTuple, Self

import numpy as np

from everlearn._core.arrays import Array, softmax
from everlearn._core.block import Block, Features, Indices, State
from everlearn._stats.assessment import Assessment, LeftOut
from everlearn._stats.exam import Exam
from everlearn._stats.lda import Blend, Discriminant, Lda
from everlearn._stats.moments import ClassMoments, widened
from everlearn._stats.novelty import NoveltyGauge
from everlearn._stats.tempering import Tempering

MOST_HELD_OUT = 2048
FEW_IMAGES = 64
"""Among so few, each one tells much of the covariance, and so calls for a new `Fit`."""

_SHRINKAGE, _PATCH_SHRINKAGE = 0.25, 0.1  # neighbouring patch features are so alike that more hides


class Head(NamedTuple):
    discriminant: Discriminant
    units: Features
    gauge: NoveltyGauge
    tempering: Tempering | None

    def logits(self, rows: Array) -> Array:
        """Before they are `tempered`."""
        reads_units = len(self.discriminant.weight) > rows.shape[1]
        return self.discriminant.logits(widened(rows, self.units) if reads_units else rows)

    def tempered(self, logits: Array) -> Array:
        return self.tempering.applied_to(logits) if self.tempering else logits

    def state(self) -> State:
        parts = {"discriminant": self.discriminant, "tempering": self.tempering}
        return {**parts, "gauge": self.gauge.state()}

    @classmethod
    def from_state(cls, state: State, units: Features) -> Self:
        discriminant = Discriminant(*map(np.array, state["discriminant"]))
        tempering = state["tempering"] and Tempering(*state["tempering"])
        return cls(discriminant, units, NoveltyGauge.from_state(state["gauge"]), tempering)


class Fit:
    """A head, and the analysis that it came from. Blocks must have `rows`."""

    def __init__(
        self,
        moments: ClassMoments,
        units: Features,
        held_out: Block,
        *,
        on_patches: bool,
        evens: bool = False,
        earlier: Assessment | None = None,
        groups: Indices | None = None,
    ) -> None:
        """`held_out` images are among the `moments`, and tune the head, as do `earlier` ones.

        Each is left out together with the others of its group.
        """
        width, self._units = len(units), units
        self.lda = lda = analyse(moments, width, on_patches=on_patches, evens=evens)
        assessment = assess(lda, units, held_out, groups)
        assessment = assessment.after(earlier, MOST_HELD_OUT) if earlier else assessment
        self._blend: Blend = assessment.blend(lda, width)
        self.head = Head(
            lda.discriminant(self._blend),
            units,
            NoveltyGauge.fit(lda, width, assessment.signs, groups),
            assessment.tempering(lda, width, self._blend) if on_patches else None,
        )

    def exam(self, block: Block, groups: Indices) -> Exam:
        left_out = _leave_out(self.lda, self._units, block, groups)
        chances = softmax(self.head.tempered(left_out.logits(self._blend)))
        return Exam.of(left_out.answers, chances.argmax(1), chances.max(1), groups[left_out.usable])

    def with_arrivals(self, arrivals: Block, classes: int) -> Head:
        """The head, with a few more images in its class means."""
        if not len(arrivals):
            return self.head
        lda = self.lda.with_means_of(_columns(arrivals, self._units), arrivals.targets, classes)
        gauge = self.head.gauge.with_means_of(lda)
        return self.head._replace(discriminant=lda.discriminant(self._blend), gauge=gauge)

    def left_out_logits(self, block: Block, groups: Indices | None = None) -> Array:
        """For each image, by the statistics of all the others; NaN if its class has none."""
        left_out = _leave_out(self.lda, self._units, block, groups)
        logits = np.full((len(block), len(self.lda.counts)), np.nan, np.float32)
        logits[left_out.usable] = left_out.logits(self._blend)
        return logits

    def left_out_novelty(self, block: Block, groups: Indices) -> Array:
        return self.head.gauge.combine(assess(self.lda, self._units, block, groups).signs)

    def left_out_probabilities(self, block: Block, groups: Indices | None = None) -> Array:
        return softmax(self.left_out_logits(block, groups))


def analyse(moments: ClassMoments, width: int, *, on_patches: bool, evens: bool = False) -> Lda:
    if not on_patches:
        return Lda(moments, _SHRINKAGE * width**0.5, evens=evens)
    # Their faintest directions tell much, once there are more images than columns to show it.
    scarcity = min(width / max(int(moments.counts.sum()), 1), 1)
    return Lda(moments, _PATCH_SHRINKAGE * width**0.5 * scarcity**0.75, evens=evens)


def assess(lda: Lda, units: Features, block: Block, groups: Indices | None = None) -> Assessment:
    return Assessment.of(_leave_out(lda, units, block, groups), block.images)


def _leave_out(lda: Lda, units: Features, block: Block, groups: Indices | None) -> LeftOut:
    return LeftOut(lda, len(units), _columns(block, units), block.targets, groups)


def _columns(block: Block, units: Features) -> Array:
    assert block.rows is not None
    return widened(block.rows, units)
