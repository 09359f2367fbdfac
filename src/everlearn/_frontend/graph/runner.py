"""Running a converted backbone."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
import torch

from everlearn._core.block import Features, Images
from everlearn._core.extras import import_onnxruntime

Precision = Literal["int8", "float32"]
INPUT = "image"
_MOST_THREADS_AN_IMAGE = 4  # its matrices are too small for more


class GraphRunner:
    """Images go through one by one, since a batch would share the range that it is quantised to.

    A lone image is spread over cores, and many images take a core each.
    """

    def __init__(self, graph: bytes) -> None:
        self._session = open_session(graph, min(torch.get_num_threads(), _MOST_THREADS_AN_IMAGE))
        self.width: int = self._session.get_outputs()[0].shape[1]
        self.kind: str = self._session.get_modelmeta().custom_metadata_map["precision"]

    def __call__(self, images: Images) -> Features:
        workers = min(torch.get_num_threads(), len(images))
        if workers == 1:
            return np.stack([*map(self._encode, images)])
        with ThreadPoolExecutor(workers) as pool:
            return np.stack([*pool.map(self._encode, images)])

    def _encode(self, image: Images) -> Features:
        features: Features = self._session.run(None, {INPUT: image[None]})[0][0]
        return features


def open_session(graph: bytes, threads: int) -> Any:
    runtime = import_onnxruntime("pretrained", "a pretrained backbone")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # errors are raised as well as logged
    # Or idle threads would hold on to cores that the learner needs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])
