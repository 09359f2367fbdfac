"""Sparing ONNX Runtime's attention the work that tracing puts around it."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

_SWAP_HEADS = (0, 2, 1, 3)


def streamline_attention(model: ir.Model) -> None:
    for node in [node for node in model.graph if node.op_type == "Attention"]:
        if len(node.inputs) == 4 and _hides_nothing(node.inputs[3]):
            node.resize_inputs(3)
        if len(node.inputs) == 3:
            _leave_heads_joined(node)
    RemoveUnusedNodesPass()(model)


def _hides_nothing(mask: ir.Value | None) -> bool:
    """While it is traced, transformers makes a mask even for a model that has none."""
    if mask is None or mask.const_value is None:
        return False
    values = mask.const_value.numpy()
    return bool(values.all() if values.dtype == bool else not values.any())


def _leave_heads_joined(attention: ir.Node) -> None:
    """It can read (batch, token, channel) as it is, which saves four copies."""
    joined = [_before_split(value) for value in attention.inputs]
    split = attention.outputs[0]
    readers = split.consumers()
    if None in joined or len(readers) != 1 or not _swaps_heads(readers[0]) or not split.shape:
        return
    swapped = readers[0].outputs[0]
    if any(node.op_type != "Reshape" for node in swapped.consumers()):
        return
    for place, value in enumerate(joined):
        attention.replace_input_with(place, value)
    for name in ("q_num_heads", "kv_num_heads"):
        attention.attributes.add(ir.AttrInt64(name, split.shape.numpy()[1]))
    swapped.replace_all_uses_with(split)
    split.shape = None


def _before_split(value: ir.Value | None) -> ir.Value | None:
    swap = value.producer() if value else None
    apart = swap.inputs[0] if swap and _swaps_heads(swap) else None
    reshape = apart.producer() if apart else None
    source = reshape.inputs[0] if reshape and reshape.op_type == "Reshape" else None
    if apart and apart.shape and source and source.shape and len(source.shape) == 3:
        return source if source.shape[:2] == apart.shape[:2] else None
    return None


def _swaps_heads(node: ir.Node) -> bool:
    return node.op_type == "Transpose" and tuple(node.attributes["perm"].as_ints()) == _SWAP_HEADS
