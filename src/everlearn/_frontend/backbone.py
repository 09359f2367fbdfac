"""A frozen, pretrained model that turns each image into a row of features."""

import hashlib
import logging
import threading
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self

import numpy as np
from cachetools import LRUCache

from everlearn._core.block import Features, Images
from everlearn._core.devices import chosen_device
from everlearn._core.errors import InputError
from everlearn._core.extras import import_onnxruntime, require
from everlearn._core.threads import after_fork
from everlearn._data.decode import ImageSpec
from everlearn._frontend.feature_store import FeatureStore
from everlearn._frontend.graph.cache import cached_graph
from everlearn._frontend.graph.runner import LARGEST_GRAPH, GraphRunner, Precision
from everlearn._frontend.hub import ModelFiles
from everlearn._frontend.readout import Encoded, Readout, check_finite
from everlearn._frontend.speeds import DINOV2, is_accelerator

if TYPE_CHECKING:
    from everlearn._frontend.encoder import BackboneEncoder
    from everlearn._frontend.torch_runner import TorchRunner

_REMEMBERED_BYTES = 128 * 2**20
_LEAST_CONVERTED_BYTES = 2 * 2**20  # a smaller model would never make up for conversion or int8
_GRAPH_VERSION = 3  # raise it when a kept graph would differ from a new one


class Backbone:
    """An image's features depend on that image alone, to the bit, so recent ones are remembered.

    Any number of threads may call it at once. It imports torch only to convert a model, or to run
    one that has no graph.

    Attributes:
        token_shape: (cells, width); None for a model that gives no tokens.
        precision: What to ask for on another machine, to get these features again.
        runs_in: The precision that they have, which is float32 where int8 will not do.
    """

    def __init__(
        self,
        files: ModelFiles,
        spec: ImageSpec,
        device: object = "cpu",
        readout: Readout = "layered",
        precision: Precision = "int8",
    ) -> None:
        """`device` is a name or a torch device. It never decides the precision, since a monitor
        would take that for a change in the images: int8 runs on the CPU, wherever the model is.
        """
        self.files, self.readout, self._spec = files, readout, spec
        if readout == "last" or not _LEAST_CONVERTED_BYTES <= files.weight_bytes < LARGEST_GRAPH:
            precision = "float32"
        self._device = _usable(str(device)) if precision == "float32" else "cpu"
        size = "x".join(str(each) for each in (spec.side, spec.width, spec.channels) if each)
        label = f"{files.fingerprint:.16}-{size}-{readout}{_GRAPH_VERSION}"
        graph = b""
        if self._device == "cpu" and files.weight_bytes < LARGEST_GRAPH:
            graph = cached_graph(f"{label}-{precision}", lambda: self._make_graph(precision))
        self._run = GraphRunner(graph) if graph else self._torch_runner()
        if graph:
            self.__dict__.pop("encoder", None)  # or its weights would be held twice
        self.width, self.token_shape = self._run.width, self._run.token_shape
        self.precision: Precision = precision if graph else "float32"
        self.runs_in: Precision = "int8" if self._run.kind == "int8" else "float32"
        self._store = FeatureStore.if_wanted(f"{label}-{self._run.kind}")
        self._start_remembering()
        after_fork(self, Backbone._start_remembering)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes

    def __reduce__(self) -> tuple[object, ...]:
        return Backbone, (self.files, self._spec, self._device, self.readout, self.precision)

    @cached_property
    def encoder(self) -> "BackboneEncoder":
        """A torch module in float32, whatever `features` come from. It needs transformers."""
        from everlearn._frontend.encoder import open_encoder

        return open_encoder(self.files, self.readout).to(self._device)

    @cached_property
    def as_graph(self) -> GraphRunner:
        """The one that it runs. A model that runs in torch is converted now, in float32."""
        if isinstance(self._run, GraphRunner):
            return self._run
        if self.files.weight_bytes >= LARGEST_GRAPH:
            raise InputError("its backbone is past the 2 GiB that one ONNX file can hold")
        if not (graph := self._converted("float32")):
            raise InputError(f"torch cannot convert the backbone {self.files.name} to ONNX")
        return GraphRunner(graph)

    def features(self, images: Images) -> Features:
        return self.encode(images, with_tokens=False).features

    def encode(self, images: Images, *, with_tokens: bool) -> Encoded:
        with_tokens = with_tokens and self.token_shape is not None
        keys = [hashlib.sha256(image.tobytes()).digest() + b"t" * with_tokens for image in images]
        with self._lock:
            known = {key: self._remembered[key] for key in keys if key in self._remembered}
        places = {key: place for place, key in enumerate(keys) if key not in known}
        if self._store and places:
            known |= self._store.read(places)
        if new := [key for key in places if key not in known]:
            encoded = self._run.encode(
                images[[places[key] for key in new]], with_tokens=with_tokens
            )
            check_finite(self.files.name, encoded.features)
            parts = (part for part in encoded if part is not None)
            known |= {key: b"".join(own) for key, *own in zip(new, *parts, strict=True)}
            if self._store:
                self._store.write({key: known[key] for key in new})
        with self._lock:
            self._remembered.update((key, known[key]) for key in places)
        layout = [
            ("row", "<f4", (self.width,)),
            *[("tokens", "i1", self.token_shape)] * with_tokens,
        ]
        records = np.frombuffer(b"".join(known[key] for key in keys), layout)
        return Encoded(*(records[name].copy() for name, *_ in layout))

    def _start_remembering(self) -> None:
        self._remembered: LRUCache[bytes, bytes] = LRUCache(_REMEMBERED_BYTES, len)
        self._lock = threading.Lock()

    def _torch_runner(self) -> "TorchRunner":
        from everlearn._frontend.torch_runner import TorchRunner

        return TorchRunner(self.files.name, self.encoder, self._spec, self._device)

    def _make_graph(self, precision: Precision) -> bytes:
        """Empty if torch has to run the model."""
        if self.files.config.get("model_type") in DINOV2:
            from everlearn._frontend.graph.dinov2 import build

            if graph := build(self.files, self._spec, self.readout, precision):
                return graph
        if self.files.weight_bytes < _LEAST_CONVERTED_BYTES:
            return b""
        self._torch_runner()  # refuses a model that cannot serve
        return self._converted(precision)

    def _converted(self, precision: Precision) -> bytes:
        import_onnxruntime()  # before the exporter
        require("onnxscript", "pretrained", f"the backbone {self.files.name}")
        from everlearn._frontend.graph.convert import convert

        return convert(self.files.name, self.encoder, self._spec, precision)


def _usable(name: str) -> str:
    """The device that `name` means, unless a backbone cannot run there."""
    device = chosen_device(name) if name == "auto" else name
    if is_accelerator(device) and not find_spec("transformers"):
        logging.getLogger("everlearn").warning(
            "the backbone runs on the CPU; for %s, run in the Everlearn checkout: "
            "pip install '.[pretrained]'",
            device,
        )
        return "cpu"
    return device
