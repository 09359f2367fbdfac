"""Putting the backbone's own graph into an export."""

import onnx
import onnx_ir as ir

from everlearn._nn.onnx_export import STAND_IN_DOMAIN


def embed(model: ir.Model, backbone: bytes) -> None:
    """Its stand-in becomes a loop, since images that went in together would be quantised alike."""
    inner = ir.from_proto(onnx.compose.add_prefix(onnx.load_from_string(backbone), "backbone/"))
    assert isinstance(inner, ir.Model)
    (node,) = (node for node in model.graph if node.domain == STAND_IN_DOMAIN)
    node.domain, node.op_type = "", "Scan"
    node.attributes.add(ir.AttrGraph("body", inner.graph))
    node.attributes.add(ir.AttrInt64("num_scan_inputs", 1))
    del model.opset_imports[STAND_IN_DOMAIN]
    for domain in {node.domain for node in inner.graph}:
        model.opset_imports[domain] = inner.opset_imports[domain]
    model.ir_version = inner.ir_version
