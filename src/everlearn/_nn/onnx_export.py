"""torch's ONNX exporter, without its noise."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

STAND_IN_DOMAIN = "everlearn"


def export_quietly(module: nn.Module, example: Tensor, **options: Any) -> Any:
    """The `onnx_ir.Model`. The exporter warns of its internals, and of libraries not used here."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            module.eval()(example)  # fills caches, which would keep the tracer's stand-ins
            program = torch.onnx.export(module, (example,), verbose=False, **options)
    finally:
        logging.disable(before)
    assert program is not None
    # Each node notes the source lines that made it, with this machine's paths.
    program.model.graph.metadata_props.clear()
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    return program.model


def stand_in(batch: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    """One node in the place of a graph that takes a batch of one, and gives floats of `shapes`."""
    outputs = torch.onnx.ops.symbolic_multi_out(
        f"{STAND_IN_DOMAIN}::StandIn",
        [batch[:, None]],
        dtypes=[torch.float32] * len(shapes),
        shapes=[(batch.shape[0], *shape) for shape in shapes],
        version=1,
    )
    return [output[:, 0] for output in outputs]
