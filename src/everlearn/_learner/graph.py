"""A model's answers in tensor operations alone, which is what an export needs."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from everlearn._core.block import Images
from everlearn._learner.predictor import Predictor, Scores

if TYPE_CHECKING:
    from torch import Tensor, nn


class Graph(NamedTuple):
    function: "Callable[[Tensor], tuple[Tensor, ...]]"
    """Of one batch at the working size."""
    networks: "Sequence[nn.Module]"
    """Those that it runs."""
    outputs: tuple[str, ...]
    metadata: dict[str, Any]
    typical: Images
    """A few pictures like those that the model knows, of any size, to check an export on."""


def answering_graph(predictor: Predictor, typical: Images, networks: Iterable[Any] = ()) -> Graph:
    """To probabilities, novelty and any map, by the very code that answers in the library."""
    front_end, scores = predictor._front_end, predictor._scores  # noqa: SLF001
    outputs = Scores._fields[: 3 if predictor._grid else 2]  # noqa: SLF001
    return Graph(
        lambda batch: scores(front_end.trace(batch))[: len(outputs)],
        [*front_end.modules(), *networks],
        outputs,
        {"labels": predictor.classes_.tolist()},
        typical,
    )
