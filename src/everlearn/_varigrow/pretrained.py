"""Images in the form that VariGrow keeps behind a pretrained backbone."""

import numpy as np
import torch

from everlearn._core.block import Block, Images
from everlearn._frontend.backbone import Backbone
from everlearn._nn.pixels import thumbnails
from everlearn._nn.process_group import ProcessGroup

_IMAGES_AT_ONCE = 256


class Pretrained:
    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone

    def block(self, images: Images, ranks: ProcessGroup) -> Block:
        parts = np.split(images, range(_IMAGES_AT_ONCE, len(images), _IMAGES_AT_ONCE))
        small = [thumbnails(torch.from_numpy(part.copy())).numpy() for part in parts]
        targets = np.zeros(len(images), np.int64)
        return Block(np.concatenate(small), targets, self.backbone.features(images, ranks))
