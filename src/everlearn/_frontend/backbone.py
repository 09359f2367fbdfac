"""A frozen, pretrained model that turns each image into a row of features."""

import hashlib
import threading
from functools import cached_property
from typing import Self

import numpy as np
import torch
from cachetools import LRUCache

from everlearn._core.block import Features, Images
from everlearn._core.extras import import_onnxruntime, require
from everlearn._data.decode import ImageSpec
from everlearn._frontend.encoder import BackboneEncoder, Readout, open_encoder
from everlearn._frontend.feature_store import FeatureStore
from everlearn._frontend.graph.cache import cached_graph
from everlearn._frontend.graph.runner import GraphRunner, Precision
from everlearn._frontend.hub import ModelFiles
from everlearn._frontend.torch_runner import TorchRunner, check_finite

_REMEMBERED_BYTES = 256 * 2**20
_LEAST_CONVERTED_BYTES = 2 * 2**20  # a smaller model would never make up for its conversion
_GRAPH_VERSION = 1  # raise it when a conversion gives other features


class Backbone:
    """An image's features depend on that image alone, to the bit, so recent ones are remembered.

    Any number of threads may call it at once.
    """

    def __init__(
        self,
        files: ModelFiles,
        spec: ImageSpec,
        device: torch.device,
        readout: Readout = "layered",
        precision: Precision = "int8",
    ) -> None:
        """`precision` is the lowest that it may run in."""
        self.files, self.readout, self.precision = files, readout, precision
        self._spec, self._device = spec, device
        label = f"{files.fingerprint:.16}-{spec.side}x{spec.channels}"
        if readout != "last":
            label += f"-{readout}{_GRAPH_VERSION}"
        convertible = readout != "last" and files.weight_bytes >= _LEAST_CONVERTED_BYTES
        graph = b""
        if convertible and device.type == "cpu":
            graph = cached_graph(f"{label}-{precision}", self._convert)
        self._run = GraphRunner(graph) if graph else self._torch_runner()
        if graph:
            self.__dict__.pop("encoder", None)  # or its weights would be held twice
        self.width, self.runs_in = self._run.width, self._run.kind
        self._store = FeatureStore.if_wanted(f"{label}-{self.runs_in}", self.width)
        self._remembered: LRUCache[bytes, Features] = LRUCache(
            max(_REMEMBERED_BYTES // (4 * self.width), 1)
        )
        self._lock = threading.Lock()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes

    @cached_property
    def encoder(self) -> BackboneEncoder:
        """In float32, whatever `features` come from. The first use imports transformers."""
        return open_encoder(self.files, self.readout).to(self._device)

    def features(self, images: Images) -> Features:
        keys = [hashlib.sha256(image.tobytes()).digest() for image in images]
        with self._lock:
            rows = {key: self._remembered[key] for key in keys if key in self._remembered}
        places = {key: place for place, key in enumerate(keys) if key not in rows}
        if self._store and places:
            rows |= self._store.read(places)
        if new := [key for key in places if key not in rows]:
            encoded = self._run(images[[places[key] for key in new]])
            check_finite(self.files.name, encoded)
            rows |= zip(new, encoded, strict=True)
            if self._store:
                self._store.write({key: rows[key] for key in new})
        with self._lock:
            self._remembered.update((key, rows[key].copy()) for key in places)
        return np.array([rows[key] for key in keys], np.float32).reshape(len(keys), self.width)

    def _torch_runner(self) -> TorchRunner:
        return TorchRunner(self.files.name, self.encoder, self._spec, self._device)

    def _convert(self) -> bytes:
        self._torch_runner()  # refuses a model that cannot serve
        import_onnxruntime("pretrained", f"the backbone {self.files.name}")  # before the exporter
        require("onnxscript", "pretrained", f"the backbone {self.files.name}")
        from everlearn._frontend.graph.convert import convert

        return convert(self.files.name, self.encoder, self._spec, self.precision)
