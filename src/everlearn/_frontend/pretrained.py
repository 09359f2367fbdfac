"""The front end that reads images through a frozen, pretrained model."""

import copy
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self, get_args

from everlearn._core.arrays import Array
from everlearn._core.block import Block, Images, State
from everlearn._core.devices import chosen_device
from everlearn._core.errors import EverlearnError, FileError
from everlearn._data.decode import ImageSpec
from everlearn._data.images import ImagesLike, to_working_size
from everlearn._frontend.backbone import Backbone
from everlearn._frontend.base import PixelFrontEnd, Views
from everlearn._frontend.framing import MOST_TILES, cut, scaled, stitched
from everlearn._frontend.graph.runner import Precision
from everlearn._frontend.hub import ModelFiles, locate
from everlearn._frontend.readout import Encoded, Readout
from everlearn._frontend.speeds import is_accelerator
from everlearn._frontend.thumbnails import shrunk, thumbnails
from everlearn._frontend.tokens import pooled

_ELSEWHERE = "EVERLEARN_BACKBONE"
_IMAGES_AT_ONCE = 128


class PretrainedFrontEnd(PixelFrontEnd):
    def __init__(
        self, record: State, spec: ImageSpec, backbone: Backbone, *, previews: bool
    ) -> None:
        """`record` says where the backbone first came from, though a copy may stand in now."""
        super().__init__(spec)
        self._record, self._backbone, self._previews = record, backbone, previews
        self.width = backbone.width
        self._tiles: int = record.get("tiles", 1)

    @property
    def content_width(self) -> int:
        """The last layer's two parts. An early layer moves with the lighting, which is harmless."""
        config = self._backbone.files.config
        hidden: int = config.get("vision_config", config).get("hidden_size", 0)
        return 2 * hidden if self.width == 3 * hidden else self.width

    def record(self) -> State:
        return {"backbone": {**self._record}}

    def trace(self, batch: Array) -> Views:
        import torch

        from everlearn._nn.onnx_export import stand_in

        tiles, count = self._tiles, batch.shape[0]
        parts = [batch if tiles == 1 else shrunk(batch, tiles)]
        if has_tiles := tiles > 1 and self.token_shape:
            parts.append(cut(batch, tiles))  # in the same pass, so that the file has one backbone
        features, *tokens = stand_in(torch.cat(parts), self._backbone.as_graph.shapes)
        rows = features[:count] if has_tiles else features
        if not self.token_shape:
            return Views(thumbnails(batch), rows, rows)
        cells = pooled(tokens[0][count:] if has_tiles else tokens[0], self.spec.shape).round()
        return Views(thumbnails(batch), rows, rows, stitched(cells, tiles, self.spec))

    def giving_tokens(self, wanted: bool = True) -> Self:
        twin, shape = copy.copy(self), self._backbone.token_shape
        twin.token_shape = (self._tiles**2 * shape[0], shape[1]) if shape and wanted else None
        return twin

    def backbone_graph(self) -> bytes:
        return self._backbone.as_graph.graph

    def _in_parts(self, pictures: ImagesLike) -> Iterator[Block]:
        """Each part is decoded while the one before it is encoded."""
        size = _IMAGES_AT_ONCE // self._tiles**2
        pixels = to_working_size(pictures[:size], self.spec)
        with ThreadPoolExecutor(1) as decoder:
            for start in range(size, len(pictures), size):
                part = pictures[start : start + size]
                coming = decoder.submit(to_working_size, part, self.spec)
                yield self._block(pixels)
                pixels = coming.result()
        yield self._block(pixels)

    def _block(self, pixels: Images) -> Block:
        previews = thumbnails(pixels) if self._previews else pixels[:, :1, :1].copy()
        features, tokens = self._encoded(pixels)
        return replace(super()._block(pixels), images=previews, features=features, tokens=tokens)

    def _encoded(self, pixels: Images) -> Encoded:
        """The row is of the whole image, however many tiles give the tokens."""
        encode, tiles = self._backbone.encode, self._tiles
        if tiles == 1:
            return encode(pixels, with_tokens=bool(self.token_shape))
        whole = encode(shrunk(pixels, tiles), with_tokens=False)
        if not self.token_shape:
            return whole
        tokens = encode(cut(pixels, tiles), with_tokens=True).tokens
        return whole._replace(tokens=stitched(tokens, tiles, self.spec))


def record_of(backbone: Backbone) -> State:
    """What `reopen_backbone` needs."""
    files = backbone.files
    place = {"name": files.name, "revision": files.revision, "fingerprint": files.fingerprint}
    precision = {"precision": backbone.precision, "runs_in": backbone.runs_in}
    return {**place, "readout": backbone.readout, **precision}


def reopen_backbone(record: State, spec: ImageSpec, device: str) -> Backbone:
    """The very backbone that a saved model learned on, from its recorded place or a copy's."""
    readout, precision = record["readout"], record["precision"]
    if readout not in get_args(Readout) or precision not in get_args(Precision):
        raise ValueError(f"no backbone is read as {readout!r} in {precision!r}")
    if (tiles := record.get("tiles", 1)) not in range(1, MOST_TILES + 1):
        raise ValueError(f"no image is cut into {tiles!r} tiles")
    if record["revision"] and not re.fullmatch("[0-9a-f]{40}", record["revision"]):
        raise ValueError(f"{record['revision']!r} is not a commit on the Hub")
    if "runs_in" not in record and is_accelerator(chosen_device(device)):
        precision = "float32"  # as 0.4.0 ran there, which did not record it
    advice = f"set {_ELSEWHERE} to a folder that holds the backbone that this model learned on"
    try:
        files = _recorded_files(record)
        same, tile = files.fingerprint == record["fingerprint"], scaled(spec, 1 / tiles)
        backbone = Backbone(files, tile, device, readout, precision) if same else None
    except FileError as error:
        raise FileError(f"{error}; or {advice}") from error
    except EverlearnError as error:  # as an InputError, it would be blamed on the model file
        raise FileError(str(error)) from error
    if backbone is None:
        raise FileError(
            f"the backbone {files.name} has the fingerprint {files.fingerprint:.12}, but the model "
            f"needs {record['fingerprint']:.12}, which {record['name']} had; {advice}"
        )
    if backbone.runs_in != record.get("runs_in", backbone.runs_in):
        raise FileError(
            f"the model learned on {files.name} in {record['runs_in']}, and no such graph could be "
            f"made here; in {backbone.runs_in} its features would look like a change in the images"
        )
    return backbone


def _recorded_files(record: State) -> ModelFiles:
    wanted = record["fingerprint"]
    if folder := os.environ.get(_ELSEWHERE):
        return locate(str(Path(folder).absolute()), None, wanted)
    if record["revision"]:
        with suppress(FileError):  # its history may have been rewritten, with the files unchanged
            return locate(record["name"], record["revision"], wanted)
    return locate(record["name"], None, wanted)
