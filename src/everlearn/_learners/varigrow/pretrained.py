"""What a pretrained backbone adds to VariGrow, and how the model file vouches for it."""

import os
from pathlib import Path

import numpy as np
import torch

from everlearn._core.block import Block, Images, State
from everlearn._core.errors import EverlearnError, FileError
from everlearn._data.decode import Shape
from everlearn._nn.backbone import Backbone
from everlearn._nn.pixels import thumbnails
from everlearn._nn.team import Team

_ELSEWHERE = "EVERLEARN_BACKBONE"
_IMAGES_AT_ONCE = 256


class Pretrained:
    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone

    def block(self, images: Images, team: Team) -> Block:
        parts = np.split(images, range(_IMAGES_AT_ONCE, len(images), _IMAGES_AT_ONCE))
        small = [thumbnails(torch.from_numpy(part.copy())).numpy() for part in parts]
        targets = np.zeros(len(images), np.int64)
        return Block(np.concatenate(small), targets, self.backbone.features(images, team))


def reopen_backbone(record: State, shape: Shape, device: torch.device) -> Backbone:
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
