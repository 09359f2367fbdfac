"""The outputs `unknown` and `review`, whose thresholds travel in the file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn._core.arrays import Array, namespace
from everlearn._core.errors import InputError
from everlearn._learner.graph import Graph, can_flag, unknown_threshold
from everlearn._learner.predictor import review_threshold

_USUAL_RATE = 0.05
_ABOVE_ALL = 2.0  # for a confidence, since JSON has no infinity


def with_flags(
    graph: Graph, model: Any, unknown_rate: float | None, precision: float | None, tolerance: float
) -> Graph:
    """Its `answer` masks the close calls, which a gap of `tolerance` could turn."""
    predictor = model.predictor() if "labels" in graph.metadata else None
    if not (predictor and can_flag(predictor)):
        if unknown_rate is None and precision is None:
            return graph
        raise InputError(
            "--unknown-rate and --precision need a varigrow model that has held out some images"
        )
    rate = _USUAL_RATE if unknown_rate is None else unknown_rate
    most_novel, least_sure = unknown_threshold(predictor, rate), 0.0
    outputs, metadata = ["unknown"], {"unknown_rate": rate, "unknown_threshold": most_novel}
    if precision is not None:
        least_sure = min(review_threshold(predictor, precision), _ABOVE_ALL)
        outputs.append("review")
        metadata |= {"precision": precision, "review_threshold": least_sure}

    def flags(probabilities: Array, novelty: Array) -> tuple[Array, ...]:
        unknown, confidence = novelty > most_novel, namespace(novelty).amax(probabilities, axis=1)
        return (unknown, unknown | (confidence < least_sure))[: len(outputs)]

    def function(batch: Array) -> tuple[Array, ...]:
        scores = graph.function(batch)
        return *scores, *flags(*scores[:2])

    def answer(batch: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        answers = predictor.answer(batch)
        own = [answers.is_unknown(rate)]
        if precision is not None:
            own.append(answers.needs_review(precision, rate))
        leeway = tolerance * np.abs(answers.novelty).clip(min=1)
        fewest = flags(answers.probabilities + tolerance, answers.novelty - leeway)
        most = flags(answers.probabilities - tolerance, answers.novelty + leeway)
        return *graph.answer(batch), *map(np.ma.masked_where, np.not_equal(fewest, most), own)

    return graph._replace(
        function=function,
        outputs=(*graph.outputs, *outputs),
        metadata=graph.metadata | metadata,
        answer=answer,
    )
