"""The front end that reads images through a frozen, pretrained model."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from everlearn._core.block import Block, Images, State
from everlearn._data.decode import ImageSpec
from everlearn._frontend.backbone import Backbone
from everlearn._frontend.base import PixelFrontEnd, Views
from everlearn._nn.pixels import thumbnails


class PretrainedFrontEnd(PixelFrontEnd):
    def __init__(self, name: str, spec: ImageSpec, backbone: Backbone, *, previews: bool) -> None:
        super().__init__(spec)
        self._name, self._backbone, self._previews = name, backbone, previews
        self.width = backbone.width

    def record(self) -> State:
        return {"backbone": {"name": self._name, "fingerprint": self._backbone.fingerprint}}

    def trace(self, batch: Tensor) -> Views:
        features = self._backbone.encoder(batch)
        return Views(thumbnails(batch), features, features)

    def modules(self) -> list[nn.Module]:
        return [self._backbone.encoder]

    def _block(self, pixels: Images) -> Block:
        previews = (
            thumbnails(torch.from_numpy(pixels.copy())).numpy()
            if self._previews
            else pixels[:, :1, :1].copy()
        )
        features = self._backbone.features(pixels)
        return replace(super()._block(pixels), images=previews, features=features)
