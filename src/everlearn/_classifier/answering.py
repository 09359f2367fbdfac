"""What a model that keeps lessons answers by: its head, its experts and its known patches."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from everlearn._classifier.inspection import Inspection
from everlearn._core.arrays import Array, namespace, softmax
from everlearn._core.block import Features, Indices, State
from everlearn._experts.panel import NO_EXPERTS, Opinion, Panel
from everlearn._frontend.base import FrontEnd, Views
from everlearn._learner.label_map import LabelMap
from everlearn._learner.predictor import Predictor, Scores
from everlearn._learner.trust import Trust
from everlearn._stats.exam import Exam
from everlearn._stats.head import Head


class Answering(NamedTuple):
    head: Head
    panel: Panel
    inspection: Inspection | None
    exam: Exam

    def predictor(self, front_end: FrontEnd, labels: LabelMap, taught: Indices) -> Predictor:
        """`taught` counts the images of each class, under the id that stands for it."""
        opinion, by_spots = self.panel.opinion(labels.standing_ids(), taught), None
        detector, spots, *_ = self.inspection or (None, None)
        if detector and spots:
            by_spots = partial(spots.revised, detector.gauge.bank.only(spots.usual_ids))
        scorer = partial(_scores, self.head, opinion, by_spots)
        trust = Trust(labels, self.exam, taught)
        return Predictor(front_end, labels, scorer, self.head.gauge, detector, trust)

    def state(self) -> State:
        inspection = self.inspection and self.inspection.state()
        parts = {"head": self.head.state(), "panel": self.panel.state(), "inspection": inspection}
        return {**parts, "exam": self.exam}

    @classmethod
    def from_state(cls, state: State, units: Features) -> Self:
        head, exam = Head.from_state(state["head"], units), Exam.from_state(state["exam"])
        return cls(head, panel_in(state), inspection_in(state), exam)


def panel_in(state: State) -> Panel:
    return Panel.from_state(state["panel"]) if state.get("panel") else NO_EXPERTS


def inspection_in(state: State) -> Inspection | None:
    return Inspection.from_state(state["inspection"]) if state.get("inspection") else None


def _scores(
    head: Head, opinion: Opinion | None, by_spots: Callable[..., Array] | None, views: Views
) -> Scores:
    logits = head.tempered(head.logits(views.rows))
    probabilities = opinion.revised(logits, views.tokens) if opinion else softmax(logits)
    if by_spots:
        own = softmax(by_spots(logits, views.tokens))
        probabilities = _between(probabilities, own) if opinion else own
    return Scores(probabilities, head.gauge.novelty(views.rows, views.images))


def _between(one: Array, other: Array) -> Array:
    """The geometric mean, since neither has been judged beside the other."""
    product = namespace(one).sqrt(one * other).clip(min=np.finfo(np.float32).tiny)
    return product / product.sum(1)[:, None]
