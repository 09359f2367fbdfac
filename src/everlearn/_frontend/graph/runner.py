"""Running a backbone's graph."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Literal

from everlearn._core.blas import one_blas_thread
from everlearn._core.block import Features, Images
from everlearn._core.extras import import_onnxruntime
from everlearn._core.threads import after_fork, compute_threads
from everlearn._frontend.readout import Encoded
from everlearn._frontend.tokens import in_bytes, pooled_shape

Precision = Literal["int8", "float32"]
INPUT, FEATURES, TOKENS = "image", "features", "tokens"
"""Bytes (1, H, W, C); the row (1, width); and, of most models, (1, patches, layers, channels)."""
OPSET = 23  # the first with attention as one operation
LARGEST_GRAPH = 2**31  # Protocol Buffers' limit
_MOST_THREADS_AN_IMAGE = 4  # its matrices are too small for more


class GraphRunner:
    """Images go through one by one, since a batch would share the range that it is quantised to.

    A lone image is spread over cores, and many images take a core each.
    """

    def __init__(self, graph: bytes, threads: int | None = None) -> None:
        self.graph, self._threads = graph, threads
        self._session = self._open()
        shapes = {output.name: output.shape for output in self._session.get_outputs()}
        self.shapes = [*shapes.values()]
        self.width: int = shapes[FEATURES][1]
        size = self._session.get_inputs()[0].shape[1:]
        self.token_shape = pooled_shape(size, *shapes[TOKENS][1:]) if TOKENS in shapes else None
        self.kind: str = self._session.get_modelmeta().custom_metadata_map["precision"]
        after_fork(self, GraphRunner._abandon_session)

    def __call__(self, images: Images) -> Features:
        return self.encode(images, with_tokens=False)[0]

    def encode(self, images: Images, *, with_tokens: bool) -> Encoded:
        self._session = self._session or self._open()
        encode = partial(_encode, self._session, with_tokens)
        workers = min(self._threads or compute_threads(), len(images))
        if workers == 1:
            return Encoded.joined(map(encode, images))
        with one_blas_thread(), ThreadPoolExecutor(workers) as pool:
            return Encoded.joined(pool.map(encode, images))

    def _open(self) -> Any:
        threads = self._threads or min(compute_threads(), _MOST_THREADS_AN_IMAGE)
        return open_session(self.graph, threads)

    def _abandon_session(self) -> None:
        """It is never freed, since that would wait for threads that only the parent has."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._session = None


def open_session(graph: bytes, threads: int) -> Any:
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # errors are raised as well as logged
    # Or idle threads would hold on to cores that the learner needs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def _encode(session: Any, with_tokens: bool, image: Images) -> Encoded:
    features, *tokens = session.run([FEATURES, *[TOKENS] * with_tokens], {INPUT: image[None]})
    return Encoded(features, *(in_bytes(each, image.shape) for each in tokens))
