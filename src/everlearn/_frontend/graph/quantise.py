"""Rewriting an ONNX graph so that its dense layers multiply 8-bit integers.

Inputs are quantised as the graph runs, by their own range. A few channels of a transformer are far
larger than the rest and would take up that range, so each channel is first scaled down and its
weights scaled up, as in SmoothQuant (Xiao et al., 2023). After a layer norm it is centred as well.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

Floats = NDArray[np.float32]

# Without VNNI, x86 adds pairs of products in 16 bits, which weights of all 8 bits can overflow.
_LARGEST_WEIGHT = 63
_MIGRATION = 0.5  # the share of a channel's size that moves into the weights
_RUNTIME_DOMAIN = "com.microsoft"


class Channels(NamedTuple):
    """What each channel of a layer's input was seen to hold."""

    low: Floats
    mean: Floats
    high: Floats

    @classmethod
    def of(cls, values: Floats) -> "Channels":
        rows = values.reshape(-1, values.shape[-1])
        return cls(rows.min(0), rows.mean(0), rows.max(0))

    @classmethod
    def joined(cls, parts: Iterable["Channels"]) -> "Channels":
        low, mean, high = zip(*parts, strict=True)
        return cls(np.min(low, 0), np.mean(mean, 0), np.max(high, 0))


def quantise(model: ir.Model, observe: Callable[[ir.Model], Iterable[Sequence[Floats]]]) -> bool:
    """Change `model` in place, and say whether it has dense layers.

    `observe` gives a model's outputs for each of some photographs.
    """
    layers: dict[ir.Value, list[ir.Node]] = {}
    for node in model.graph:
        if node.op_type == "MatMul" and (weights := _constant(node.inputs[1])) is not None:
            source = node.inputs[0]
            if source is not None and weights.ndim == 2:
                layers.setdefault(source, []).append(node)
    if not layers:
        return False
    outputs = [*model.graph.outputs]
    model.graph.outputs.extend(layers)
    seen = [[*map(Channels.of, values[len(outputs) :])] for values in observe(model)]
    del model.graph.outputs[len(outputs) :]

    model.opset_imports[_RUNTIME_DOMAIN] = 1
    for nodes, parts in zip(layers.values(), zip(*seen, strict=True), strict=True):
        _quantise_readers(model.graph, nodes, Channels.joined(parts))
    RemoveUnusedNodesPass()(model)
    return True


def _quantise_readers(graph: ir.Graph, nodes: list[ir.Node], channels: Channels) -> None:
    """`nodes` share their input, as the query, key and value of an attention do."""
    source = nodes[0].inputs[0]
    assert source is not None
    layers = [_whole_layer(node) for node in nodes]
    norm = _own_layer_norm(source, len(nodes))
    shift = (channels.low + channels.high) / 2 if norm else np.zeros_like(channels.mean)
    reach = np.maximum(channels.high - shift, shift - channels.low)
    pull = np.abs(np.hstack([weights / _column_sizes(weights) for weights, *_ in layers])).max(1)
    scale = _floored(reach) ** _MIGRATION / np.maximum(pull, 1e-3) ** (1 - _MIGRATION)

    if norm:
        gain, offset = map(_constant, norm.inputs[1:])
        assert gain is not None and offset is not None  # noqa: PT018
        norm.replace_input_with(1, _stored(graph, gain / scale))
        norm.replace_input_with(2, _stored(graph, (offset - shift) / scale))
    else:
        smoothing = ir.node("Mul", [source, _stored(graph, 1 / scale)])
        graph.insert_before(nodes[0], smoothing)
        source = smoothing.outputs[0]

    for node, (weights, bias, output) in zip(nodes, layers, strict=True):
        smooth = weights * scale[:, None]
        steps = _column_sizes(smooth) / _LARGEST_WEIGHT
        whole = np.rint(smooth / steps)
        # The bias makes up for the shift, and for what rounding does to the mean input.
        bias = bias + channels.mean @ weights - ((channels.mean - shift) / scale) @ whole * steps
        stored = [_stored(graph, array) for array in (whole.astype(np.int8), steps, bias)]
        inputs = [source, stored[0], stored[1], None, stored[2]]
        product = ir.node("DynamicQuantizeMatMul", inputs, domain=_RUNTIME_DOMAIN)
        graph.insert_before(node, product)
        output.replace_all_uses_with(product.outputs[0], replace_graph_outputs=True)


def _whole_layer(product: ir.Node) -> tuple[Floats, Floats, ir.Value]:
    """Weights, bias and output, once the constants that are added or multiplied next are in."""
    weights, output = _constant(product.inputs[1]), product.outputs[0]
    assert weights is not None
    bias = np.zeros(weights.shape[1], np.float32)
    while len(uses := output.uses()) == 1 and not output.is_graph_output():
        ((node, place),) = uses
        other = _constant(node.inputs[1 - place]) if node.op_type in ("Add", "Mul") else None
        if other is None or other.shape != bias.shape:
            break
        if node.op_type == "Add":
            bias = bias + other
        else:
            weights, bias = weights * other, bias * other
        output = node.outputs[0]
    return weights, bias, output


def _own_layer_norm(source: ir.Value, readers: int) -> ir.Node | None:
    """The layer norm that gives `source`, if nothing else would notice a change to it."""
    node = source.producer()
    if not node or node.op_type != "LayerNormalization" or len(source.uses()) != readers:
        return None
    parameters = [value for value in map(_constant, node.inputs[1:]) if value is not None]
    return node if [value.ndim for value in parameters] == [1, 1] else None


def _column_sizes(weights: Floats) -> Floats:
    sizes: Floats = np.abs(weights).max(0)
    return np.where(sizes > 0, sizes, 1)


def _floored(sizes: Floats) -> Floats:
    """A channel that the photographs left quiet may be loud for another image."""
    floored: Floats = np.maximum(sizes, max(np.median(sizes), np.float32(1e-8)))
    return floored


def _constant(value: ir.Value | None) -> Floats | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def _stored(graph: ir.Graph, array: NDArray[np.generic]) -> ir.Value:
    value = ir.val(f"quantised_{len(graph.initializers)}", const_value=ir.tensor(array))
    graph.register_initializer(value)
    return value
