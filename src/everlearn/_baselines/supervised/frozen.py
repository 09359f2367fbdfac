"""A classifier that may read a frozen, pretrained backbone's features in place of pixels."""

from collections.abc import Mapping
from typing import Any, Self, TypeVar

import numpy as np

from everlearn._core.block import Block, Images, State
from everlearn._core.settings import Settings
from everlearn._data.decode import ImageSpec
from everlearn._frontend.backbone import BUILT_IN, Backbone, reopen_backbone, settle_backbone
from everlearn._learner.classifier import Classifier
from everlearn._nn.process_group import SINGLE_PROCESS, ProcessGroup


class BackboneSettings(Settings):
    backbone: str | None = None
    sharp_enlarging: bool = False

    @property
    def pretrained(self) -> str | None:
        return None if self.backbone in BUILT_IN else self.backbone

    @classmethod
    def resolve(cls, given: Mapping[str, Any]) -> Self:
        return super().resolve(settle_backbone(given))


BackboneSettingsT = TypeVar("BackboneSettingsT", bound=BackboneSettings)


class OnBackbone(Classifier[BackboneSettingsT]):
    _backbone: Backbone | None = None

    def _as_block(self, images: Images, ranks: ProcessGroup = SINGLE_PROCESS) -> Block:
        if not self._settings.pretrained:
            return super()._as_block(images)
        if not self._backbone:
            shape = ImageSpec(*images.shape[2:])
            self._backbone = Backbone(self._settings.pretrained, shape, self._device)
        corners = images[:, :1, :1]  # nothing here shows images, so a block need not keep them
        return Block(corners, np.zeros(len(images), np.int64), self._backbone.features(images))

    def _header(self) -> dict[str, Any]:
        header = super()._header()
        if self._backbone and self._shape:
            name, fingerprint = self._settings.backbone, self._backbone.fingerprint
            header["backbone"] = {"name": name, "fingerprint": fingerprint}
        return header

    def _restore(self, header: dict[str, Any], state: State) -> None:
        if self._settings.pretrained and header["image_shape"]:
            shape = ImageSpec(*header["image_shape"][1:])
            self._backbone = reopen_backbone(header["backbone"], shape, self._device)
        super()._restore(header, state)
