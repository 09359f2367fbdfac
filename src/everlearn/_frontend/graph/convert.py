"""From a torch encoder to the fastest graph that still gives its features."""

import logging
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import nn

from everlearn._core.block import Features, Images
from everlearn._data.decode import ImageSpec, decode
from everlearn._frontend.graph.attention import streamline_attention
from everlearn._frontend.graph.quantise import Floats, quantise
from everlearn._frontend.graph.runner import INPUT, GraphRunner, Precision, open_session
from everlearn._frontend.hub import first_line
from everlearn._nn.onnx_export import export_quietly

_OPSET = 23  # the first with attention as one operation
_CALIBRATING, _CHECKING = 8, 6
LARGEST_ERROR: dict[Precision, float] = {"int8": 0.25, "float32": 0.002}
"""The distance from torch's features, as a share of the distance between different pictures'."""

_log = logging.getLogger("everlearn")


def convert(name: str, encoder: nn.Module, spec: ImageSpec, precision: Precision) -> bytes:
    """In `precision`, or else in float32. Empty if no graph will do, and torch has to run it."""
    calibrating, checking = np.split(_photographs(spec, _CALIBRATING + _CHECKING), [_CALIBRATING])
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        expected = encoder(torch.from_numpy(checking)).numpy()
        try:
            for tried, graph in _candidates(encoder, calibrating, precision):
                error = relative_error(GraphRunner(graph)(checking), expected)
                if error <= LARGEST_ERROR[tried]:
                    return graph
                _log.warning(
                    "the backbone %s will run more slowly: a graph in %s moves its features by "
                    "%.1f%%",
                    *(name, tried, 100 * error),
                )
        except MemoryError:
            raise
        except Exception as error:  # the exporter and the runtime raise many types
            cause = first_line(error.__cause__ or error)
            _log.warning("the backbone %s will run more slowly, in torch: %s", name, cause)
    return b""


def relative_error(features: Features, expected: Features) -> float:
    """A cosine would flatter: the features of all images have much in common."""
    return float(np.linalg.norm(features - expected) / np.linalg.norm(expected - expected.mean(0)))


def _candidates(
    encoder: nn.Module, images: Images, precision: Precision
) -> Iterator[tuple[Precision, bytes]]:
    """The fastest first."""
    model = export_quietly(
        encoder, torch.from_numpy(images[:1]), input_names=[INPUT], opset_version=_OPSET
    )
    streamline_attention(model)
    exact = _serialised(model, "float32")
    if precision == "int8" and quantise(model, lambda seen: _outputs(seen, images)):
        yield "int8", _serialised(model, "int8")
    yield "float32", exact


def _outputs(model: ir.Model, images: Images) -> Iterator[list[Floats]]:
    session = open_session(_serialised(model, "float32"), threads=1)
    return (session.run(None, {INPUT: image[None]}) for image in images)


def _serialised(model: ir.Model, precision: Precision) -> bytes:
    model.metadata_props["precision"] = precision
    content: bytes = ir.to_proto(model).SerializeToString()
    return content


def _photographs(spec: ImageSpec, count: int) -> Images:
    """Parts of the two that come with scikit-learn. No user's image may shape a shared graph."""
    wholes = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    rng, parts = np.random.default_rng(0), []
    for index in range(count):
        whole = wholes[index % len(wholes)]
        side = int(min(whole.size) * rng.uniform(0.2, 1))
        left, top = (int(rng.integers(length - side + 1)) for length in whole.size)
        parts.append(decode(whole.crop((left, top, left + side, top + side)), spec))
    return np.stack(parts)
