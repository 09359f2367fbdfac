"""Storing a head's weights in fewer bytes. A runtime widens them again as it loads the file."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

_SMALL, _LARGE = 2**10, 2**20  # bytes


def shrink(graph: ir.Graph) -> None:
    for value in [*graph.initializers.values()]:
        assert value.const_value is not None
        weights = value.const_value.numpy()
        if (narrow := _narrowed(weights)) is not weights:
            stored = ir.val(f"{value.name}.stored", const_value=ir.tensor(narrow))
            cast = ir.node("Cast", [stored], {"to": ir.DataType.FLOAT})
            value.replace_all_uses_with(cast.outputs[0])
            graph.initializers.pop(str(value.name))
            graph.register_initializer(stored)
            graph.insert_before(graph[0], cast)


def _narrowed(weights: NDArray[Any]) -> NDArray[Any]:
    """Known patches are bytes, and experts are float16. Of the rest, only the large are rounded."""
    if weights.dtype != np.float32 or weights.nbytes < _SMALL:
        return weights
    with np.errstate(all="ignore"):
        whole, half = weights.astype(np.int8), weights.astype(np.float16)
    if (whole == weights).all():
        return whole
    allowed = 2**-11 * np.abs(weights).max(0) if weights.nbytes > _LARGE else 0
    return half if (np.abs(half - weights) <= allowed).all() else weights
