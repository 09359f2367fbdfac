"""Writing a model as one ONNX file, once onnxruntime has given the library's answers from it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from everlearn._core.errors import InputError
from everlearn._core.extras import import_onnxruntime, require
from everlearn._core.files import PathLike, atomic_write
from everlearn._data.images import ImagesLike, as_pictures, to_working_size
from everlearn._export.check import checked_gap
from everlearn._export.flags import with_flags
from everlearn._frontend.base import FrontEnd
from everlearn._frontend.graph.runner import LARGEST_GRAPH
from everlearn._frontend.hub import first_line
from everlearn._learner.internals import front_end_of, graph_of
from everlearn._storage.stored import origin_of

_TOLERANCE = 1e-4
_WITH_A_BACKBONE = 1e-2  # a token that lies between two bytes may be rounded either way
_RANDOM_PROBES = 4


class Exported(NamedTuple):
    outputs: Sequence[str]
    size: int
    gap: float
    """The largest difference between onnxruntime's answers and the library's."""


def export(
    model: Any, path: PathLike, unknown_rate: float | None = None, precision: float | None = None
) -> Exported:
    """`model` must be on the CPU. It is left as it was."""
    if not model.n_seen_:
        raise InputError("the model has seen no image; run everlearn learn first")
    graph, front_end = graph_of(model), front_end_of(model)
    require("onnxscript", "onnx", "export")
    import_onnxruntime()  # before the exporter can
    from everlearn._export.convert import Traceable, to_onnx

    backbone = front_end.backbone_graph()
    tolerance = _WITH_A_BACKBONE if backbone else _TOLERANCE
    graph = with_flags(graph, model, unknown_rate, precision, tolerance)
    module = Traceable(graph.function, graph.networks)
    if len(backbone) + sum(value.nbytes for value in module.parameters()) >= LARGEST_GRAPH:
        raise InputError("the model's weights are past the 2 GiB that one ONNX file can hold")
    metadata = {"method": model.method, **{k: json.dumps(v) for k, v in graph.metadata.items()}}
    if front_end.spec:
        metadata["enlarging"] = front_end.spec.enlarging.name
    probes = _probes(front_end, graph.typical)
    try:
        example = torch.from_numpy(probes[-_RANDOM_PROBES:])
        content = to_onnx(module, example, graph.outputs, metadata, backbone)
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"torch cannot convert this model to ONNX ({cause})") from error
    gap = checked_gap(content, graph, probes, tolerance)
    with atomic_write(path, origin_of(model)) as file:
        file.write(content)
    return Exported(graph.outputs, len(content), gap)


def _probes(front_end: FrontEnd, typical: ImagesLike) -> NDArray[Any]:
    """`typical` as the file takes them, and then noise, which is far from all that is known."""
    rng = np.random.default_rng(0)
    if spec := front_end.spec:
        noise = rng.integers(0, 256, (_RANDOM_PROBES, *spec.shape), np.uint8)
        return np.concatenate([to_working_size(as_pictures(typical), spec), noise])
    rows = rng.standard_normal((_RANDOM_PROBES, front_end.width), np.float32)
    return np.concatenate([front_end.read(typical).inputs, rows])
