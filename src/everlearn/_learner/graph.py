"""A model's answers in tensor operations alone, which is what an export needs."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn._data.images import ImagesLike
from everlearn._learner.predictor import Predictor, Scores

if TYPE_CHECKING:
    from torch import Tensor, nn


class Graph(NamedTuple):
    function: "Callable[[Tensor], tuple[Tensor, ...]]"
    """Of one batch at the working size. It can be traced, but a backbone in it does not run."""
    networks: "Sequence[nn.Module]"
    """Those that it runs."""
    outputs: tuple[str, ...]
    metadata: dict[str, Any]
    typical: ImagesLike
    """A few images like those that the model knows, of any size, to check an export on."""
    answer: Callable[[NDArray[Any]], tuple[NDArray[Any], ...]]
    """The outputs for a batch, as a user of the library gets them."""


def answering_graph(
    predictor: Predictor, typical: ImagesLike, networks: Iterable[Any] = ()
) -> Graph:
    """To probabilities, novelty and any map, by the very code that answers in the library."""
    front_end, scores = predictor._front_end, predictor._scores  # noqa: SLF001
    outputs = Scores._fields[: 3 if predictor._grid else 2]  # noqa: SLF001

    def answer(batch: NDArray[Any]) -> tuple[Any, ...]:
        answers = predictor.answer(batch)
        return (answers.probabilities, answers.novelty, answers.maps)[: len(outputs)]

    return Graph(
        lambda batch: scores(front_end.trace(batch))[: len(outputs)],
        [*networks],
        outputs,
        {"labels": predictor.classes_.tolist()},
        typical,
        answer,
    )


def unknown_threshold(predictor: Predictor, rate: float) -> float:
    """Above this novelty an image `is_unknown`, with the same errors and warnings."""
    predictor.answer([]).is_unknown(rate)
    gauge = predictor._flagging  # noqa: SLF001
    assert gauge
    # Rarity falls in steps: just past each familiar novelty or, if there is none, at 1.
    steps = gauge.familiar if len(gauge.familiar) else np.nextafter(np.ones(1, np.float32), 0)
    return float(steps[gauge.rarity(steps) > rate].max(initial=np.finfo(np.float32).min))


def can_flag(predictor: Predictor) -> bool:
    return predictor._gauge is not None  # noqa: SLF001
