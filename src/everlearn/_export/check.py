"""Holding the bytes of an export against the library's own answers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn._core.errors import InputError
from everlearn._core.threads import compute_threads
from everlearn._frontend.graph.runner import open_session
from everlearn._frontend.hub import first_line
from everlearn._learner.graph import Graph


def checked_gap(content: bytes, graph: Graph, probes: NDArray[Any], tolerance: float) -> float:
    """The largest, over a whole batch and a lone image, since the file must take any batch size."""
    try:
        session = open_session(content, compute_threads())
        name = session.get_inputs()[0].name
        runs = [session.run(None, {name: batch}) for batch in (probes, probes[:1])]
    except Exception as error:  # onnxruntime's errors share no other base
        raise InputError(f"onnxruntime cannot run the graph ({first_line(error)})") from error
    largest = 0.0
    for output, own, *given in zip(graph.outputs, graph.answer(probes), *runs, strict=True):
        gap = float(np.max([_gap(each, own[: len(each)]) for each in given]))
        if not gap <= tolerance:
            raise InputError(
                f"under onnxruntime the output {output} differs from the library's by {gap:.1e}, "
                f"more than {tolerance:.0e}; nothing was written"
            )
        largest = max(largest, gap)
    return largest


def _gap(given: NDArray[Any], own: NDArray[Any]) -> float:
    """Novelty has no upper bound, so a difference counts relative to a value above 1."""
    wanted = np.asarray(own, float)
    gaps = np.abs(given - wanted) / np.abs(wanted).clip(min=1)
    return float(gaps.max(where=~np.ma.getmaskarray(own), initial=0))
