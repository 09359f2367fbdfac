"""Writing a model as one ONNX file, once onnxruntime has given the library's answers from it."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from everlearn._core.block import Images
from everlearn._core.errors import InputError
from everlearn._core.extras import require
from everlearn._core.files import PathLike, atomic_write
from everlearn._cudos.learner import CUDOS
from everlearn._export.graphs import Graph, cudos_graph, varigrow_graph
from everlearn._frontend.hub import first_line
from everlearn._learner.base import Learner
from everlearn._varigrow.learner import VariGrow

TOLERANCE = 1e-4
_TYPICAL_PROBES, _RANDOM_PROBES = 12, 4
_LARGEST_FILE = 2**31  # Protocol Buffers' limit


class Exported(NamedTuple):
    output: str
    size: int
    gap: float
    """The largest difference between onnxruntime's answers and the library's."""


class _Subject(NamedTuple):
    graph: Graph
    output: str
    answer: Callable[[Images], NDArray[np.float32]]
    typical: Images
    metadata: dict[str, str]


def export(model: Learner[Any], path: PathLike) -> Exported:
    """`model` must be on the CPU. It is left as it was."""
    subject = _subject(model)
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, "onnx", "export")
    from everlearn._export.convert import to_onnx

    if sum(value.nbytes for value in subject.graph.parameters()) >= _LARGEST_FILE:
        raise InputError("the model's weights are past the 2 GiB that one ONNX file can hold")
    size = (_RANDOM_PROBES, *subject.typical.shape[1:])
    noise = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    probes = np.concatenate([subject.typical, noise])
    enlarging = model._fitted_shape().enlarging.name
    metadata = {"method": model._METHOD, "enlarging": enlarging, **subject.metadata}
    try:
        content = to_onnx(subject.graph, torch.from_numpy(noise), subject.output, metadata)
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"torch cannot convert this model to ONNX ({cause})") from error

    gap = _largest_gap(content, probes, subject.answer(probes))
    if not gap <= TOLERANCE:
        raise InputError(
            f"under onnxruntime the {subject.output} differ from the library's by {gap:.1e}, "
            f"more than {TOLERANCE:.0e}; nothing was written"
        )
    with atomic_write(path) as file:
        file.write(content)
    return Exported(subject.output, len(content), gap)


def _subject(model: Learner[Any]) -> _Subject:
    if not isinstance(model, VariGrow | CUDOS):
        raise InputError(f"varigrow and cudos models can be exported, but this is {model._METHOD}")
    if model.image_shape_ is None:
        raise InputError("the model has seen no image; run everlearn learn first")
    if isinstance(model, CUDOS):
        metadata = {"active_dims": json.dumps(model.active_dims_)}
        typical = model.sample(_TYPICAL_PROBES)
        return _Subject(cudos_graph(model), "codes", model.transform, typical, metadata)
    metadata = {"labels": json.dumps(model.classes_.tolist())}
    groups = np.argwhere(model._tracker.census.counts)[:_TYPICAL_PROBES].tolist()
    each = _TYPICAL_PROBES // max(len(groups), 1)
    pictures = [model._memory.pictures(context, target, each) for context, target in groups]
    typical = model._working(np.concatenate([*pictures, model._waiting.images[:1]]))
    return _Subject(varigrow_graph(model), "probabilities", model.predict_proba, typical, metadata)


def _largest_gap(content: bytes, probes: Images, expected: NDArray[np.float32]) -> float:
    """Over a whole batch and a lone image, since the graph must take any batch size."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # errors are raised as well as logged
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        name = session.get_inputs()[0].name
        given = [session.run(None, {name: batch})[0] for batch in (probes, probes[:1])]
    except Exception as error:  # onnxruntime's errors share no other base
        raise InputError(f"onnxruntime cannot run the graph ({first_line(error)})") from error
    return float(np.abs(np.concatenate(given) - np.concatenate([expected, expected[:1]])).max())
