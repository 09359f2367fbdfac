"""From a graph of torch operations to the bytes of an ONNX file."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir
from onnxscript import optimizer
from torch import Tensor, nn

from everlearn._core.version import __version__
from everlearn._export.backbone import embed
from everlearn._export.weights import shrink
from everlearn._frontend.graph import runner
from everlearn._nn.onnx_export import export_quietly

INPUT = "images"
_OPSET, _IR_VERSION = 18, 8  # the oldest that torch writes, so that more runtimes can read it


class Traceable(nn.Module):
    """A function of one batch, with the networks that it runs."""

    def __init__(
        self, function: Callable[[Tensor], tuple[Tensor, ...]], networks: Sequence[nn.Module]
    ) -> None:
        super().__init__()
        self._function = function
        self.networks = nn.ModuleList(networks)

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        return self._function(batch)


def to_onnx(
    graph: nn.Module,
    example: Tensor,
    outputs: Sequence[str],
    metadata: Mapping[str, str],
    backbone: bytes = b"",
) -> bytes:
    """`example` needs two or more images, or the batch size would be fixed at one."""
    model = export_quietly(
        graph,
        example,
        input_names=[INPUT],
        output_names=outputs,
        dynamic_shapes=({0: "batch"},),
        opset_version=runner.OPSET if backbone else _OPSET,
        optimize=False,  # its rewriter takes adding 1e-20 for adding 0, which leads to NaN
    )
    optimizer.inline(model)
    with np.errstate(divide="ignore"):  # a logarithm may be meant to give -inf
        optimizer.fold_constants(model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(model)
    model.metadata_props.update(metadata)
    model.producer_name, model.producer_version = "everlearn", __version__
    model.ir_version = _IR_VERSION
    if backbone:
        shrink(model.graph)
        embed(model, backbone)
    content: bytes = onnx_ir.to_proto(model).SerializeToString()
    return content
