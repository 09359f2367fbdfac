"""A frozen, pretrained model that turns each image into a row of features."""

import difflib
import hashlib
import inspect
import os
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
import torch
from torch import Tensor, nn

from everlearn._core.block import Features, Images, State
from everlearn._core.errors import EverlearnError, FileError, InputError
from everlearn._data.decode import ImageSpec
from everlearn._frontend.feature_store import FeatureStore
from everlearn._frontend.hub import Checkpoint, first_line, open_checkpoint
from everlearn._nn.architectures import BackboneName
from everlearn._nn.devices import seeded, upload
from everlearn._nn.pixels import to_unit
from everlearn._nn.process_group import SINGLE_PROCESS, ProcessGroup

BUILT_IN = get_args(BackboneName)
# 98 is the smaller size that DINOv2 trained at.
_PRETRAINED_SHAPE = {"image_size": 98, "channels": 3, "sharp_enlarging": True}
_ELSEWHERE = "EVERLEARN_BACKBONE"
_REMEMBERED_BYTES = 256 * 2**20
_CPU_BATCH, _ACCELERATOR_BATCH = 8, 32


class BackboneEncoder(nn.Module):
    """Bytes (N, H, W, C) to features (N, width)."""

    mean: Tensor
    std: Tensor

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.model = checkpoint.model
        self.register_buffer("mean", checkpoint.mean)
        self.register_buffer("std", checkpoint.std)
        option = "interpolate_pos_encoding"  # without it, some take only the size they trained at
        takes = inspect.signature(self.model.forward).parameters
        self._options = {option: True} if option in takes else {}

    def forward(self, images: Tensor) -> Tensor:
        pixels = (to_unit(images).expand(-1, 3, -1, -1) - self.mean) / self.std
        hidden: Tensor = self.model(pixel_values=pixels, **self._options).last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], dim=1)


class Backbone:
    """An image's features depend on that image alone, to the bit, so recent ones are remembered.

    Kernels may round differently at each size of batch, and at each place in one. So batches have
    one size, and a trial at the start shows which short cuts leave the features as they are.
    """

    def __init__(self, name: str, shape: ImageSpec, device: torch.device) -> None:
        self._name, self._device = name, device
        self._remembered: OrderedDict[bytes, Features] = OrderedDict()
        with torch.inference_mode(False), seeded(0):
            checkpoint = open_checkpoint(name)
            self.fingerprint = checkpoint.fingerprint
            self.encoder = BackboneEncoder(checkpoint).to(device)
        alone, batch = self._try_out(shape)
        self.width = len(alone)
        place_matters = device.type == "cpu" and (batch != batch[0]).any()
        self._batch_size = 1 if place_matters else len(batch)
        self._must_pad = (batch != alone).any()
        label = f"{self.fingerprint:.16}-{shape.side}x{shape.channels}-{device.type}"
        self._store = FeatureStore.if_wanted(label, self.width)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes

    def features(self, images: Images, ranks: ProcessGroup = SINGLE_PROCESS) -> Features:
        """Each rank encodes its share, and remembers all: next epoch the shares are others."""
        keys = [hashlib.sha256(image.tobytes()).digest() for image in images]
        share = ranks.shard(len(images))
        with ranks.sync_errors():
            own = self._recall_or_encode(keys[share], images[share])
        features: Features = ranks.join(torch.from_numpy(own), len(images)).numpy()
        for key, row in zip(keys, features, strict=True):
            self._remembered[key] = row.copy()
            self._remembered.move_to_end(key)
        while len(self._remembered) * self.width * 4 > _REMEMBERED_BYTES:
            self._remembered.popitem(last=False)
        return features

    def _recall_or_encode(self, keys: list[bytes], images: Images) -> Features:
        rows = {key: self._remembered[key] for key in keys if key in self._remembered}
        new = {key: place for place, key in enumerate(keys) if key not in rows}
        if self._store and new:
            rows |= self._store.read(new)
        encoded = self._encode_all({key: images[new[key]] for key in new if key not in rows})
        if self._store and encoded:
            self._store.write(encoded)
        rows |= encoded
        return np.array([rows[key] for key in keys], np.float32).reshape(len(keys), self.width)

    def _encode_all(self, images: dict[bytes, Images]) -> dict[bytes, Features]:
        keys = [*images]
        rows: dict[bytes, Features] = {}
        for start in range(0, len(keys), self._batch_size):
            chunk = keys[start : start + self._batch_size]
            encoded = self._encode_as_batch(np.stack([images[key] for key in chunk]))
            rows |= {key: encoded[place] for place, key in enumerate(chunk)}
        return rows

    def _encode_as_batch(self, images: Images) -> Features:
        if len(images) == self._batch_size or self._must_pad:
            return self._encode(np.resize(images, (self._batch_size, *images.shape[1:])))
        return np.concatenate([self._encode(image[None]) for image in images])

    def _encode(self, images: Images) -> Features:
        with torch.no_grad(), torch.autocast(self._device.type, enabled=False):
            features: Features = self.encoder(upload(images, self._device)).numpy(force=True)
        if not np.isfinite(features).all():
            raise InputError(f"the backbone {self._name} gives NaN or infinite features")
        return features

    def _try_out(self, shape: ImageSpec) -> tuple[Features, Features]:
        """One image's features, alone and throughout a batch. Refuses a model that cannot serve."""
        copies = _CPU_BATCH if self._device.type == "cpu" else _ACCELERATOR_BATCH
        side, _, channels = shape.shape
        image = np.random.default_rng(0).integers(0, 256, (1, side, side, channels), np.uint8)
        try:
            with torch.random.fork_rng(devices=[]):
                alone, batch = self._encode(image)[0], self._encode(image.repeat(copies, 0))
        except InputError:
            raise
        except Exception as error:  # each model fails in its own way
            raise InputError(
                f"the backbone {self._name} cannot encode images of {side} pixels; "
                f"try another image_size ({first_line(error)})"
            ) from error
        if np.abs(batch - batch[0]).max() > 0.01 * np.abs(alone).max():
            raise InputError(f"the backbone {self._name} gives an image new features each time")
        return alone, batch


def reopen_backbone(record: State, shape: ImageSpec, device: torch.device) -> Backbone:
    """The very backbone that a saved model learned on, from its recorded place or a copy's."""
    copy = os.environ.get(_ELSEWHERE)
    name = str(Path(copy).absolute()) if copy else record["name"]
    advice = f"set {_ELSEWHERE} to a folder that holds the backbone that this model learned on"
    try:
        backbone = Backbone(name, shape, device)
    except FileError as error:
        raise FileError(f"{error}; or {advice}") from error
    except EverlearnError as error:  # as an InputError, it would be blamed on the model file
        raise FileError(str(error)) from error
    if backbone.fingerprint != record["fingerprint"]:
        raise FileError(
            f"the backbone {name} has the fingerprint {backbone.fingerprint:.12}, but the model "
            f"needs {record['fingerprint']:.12}, which {record['name']} had; {advice}"
        )
    return backbone


def settle_backbone(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Settings in which a pretrained backbone has its lasting name and its working size."""
    backbone = given.get("backbone")
    if not isinstance(backbone, str | os.PathLike) or backbone in BUILT_IN:
        return given
    shape = {key: usual for key, usual in _PRETRAINED_SHAPE.items() if given.get(key) is None}
    return {**given, **shape, "backbone": _pretrained_name(backbone)}


def _pretrained_name(given: str | os.PathLike[str]) -> str:
    """A folder's absolute path, which holds from any directory, or else `owner/model`."""
    name = os.fspath(given)
    folder = Path(name).expanduser() if name.startswith("~/") else Path(name)
    is_path = not isinstance(given, str) or name.startswith(".") or folder.is_absolute()
    if is_path or "\\" in name or name.count("/") > 1 or (name and os.access(folder, os.F_OK)):
        return str(folder.absolute())
    if "/" in name:
        return name
    close = difflib.get_close_matches(name, BUILT_IN, n=1)
    raise InputError(
        f"setting backbone={name!r}: {f'did you mean {close[0]!r}? ' if close else ''}"
        f"give one of {', '.join(BUILT_IN)}, a folder that holds a pretrained model, or a "
        "model's full name on the Hugging Face Hub, such as facebook/dinov2-small"
    )
