"""From a graph of torch operations to the bytes of an ONNX file."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from onnxscript import opset18
from torch import Tensor, nn

from everlearn._core.version import __version__

INPUT = "images"
_OPSET, _IR_VERSION = 18, 8  # the oldest that torch writes, so that more runtimes can read it


def to_onnx(
    graph: nn.Module, example: Tensor, outputs: Sequence[str], metadata: Mapping[str, str]
) -> bytes:
    """`example` needs two or more images, or the batch size would be fixed at one."""
    with _quiet(), torch.no_grad():
        graph.eval()(example)  # fills caches, which would otherwise keep the tracer's stand-ins
        program = torch.onnx.export(
            graph,
            (example,),
            input_names=[INPUT],
            output_names=outputs,
            dynamic_shapes=({0: "batch"},),
            opset_version=_OPSET,
            custom_translation_table={torch.ops.aten._cdist_forward.default: _distances},
            verbose=False,
        )
    assert program is not None
    model = program.model
    # Each node notes the source lines that made it, with this machine's paths.
    model.graph.metadata_props.clear()
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
    model.metadata_props.update(metadata)
    model.producer_name, model.producer_version = "everlearn", __version__
    model.ir_version = _IR_VERSION
    content: bytes = program.model_proto.SerializeToString()
    return content


def _distances(rows: Any, centres: Any, p: float = 2.0, compute_mode: int | None = None) -> Any:
    """`torch.cdist`, which the exporter lacks."""
    op: Any = opset18
    return op.ReduceL2(op.Sub(op.Unsqueeze(rows, [1]), centres), [2], keepdims=0)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and of libraries that are not used here."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
