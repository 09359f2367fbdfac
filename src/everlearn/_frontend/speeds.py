"""What the setting `speed` means: the size that a backbone reads, and its precision."""

from typing import Literal

from everlearn._frontend.graph.runner import Precision
from everlearn._frontend.hub import ModelFiles

Speed = Literal["fast", "balanced", "best"]
PRECISIONS: dict[Speed, Precision] = {"fast": "int8", "balanced": "int8", "best": "float32"}

_USUAL_SIDE, LARGEST_SIDE = 224, 1024
_DINOV2 = ("dinov2", "dinov2_with_registers")
_SMALL_SIDES = {**dict.fromkeys(_DINOV2, 98), "resnet": 160, "vit": 160}
"""DINOv2 was trained at 98 too, and does worse at 112. Others may take one size only."""
_ICON = 16  # larger images than this, however blurred, gain from the full size


def side_for(files: ModelFiles, speed: Speed, images_side: int) -> int:
    """A new model's working size, for images whose longer side is `images_side`."""
    trained = _trained_side(files)
    if speed != "fast" and images_side > _ICON:
        return trained
    return min(trained, _SMALL_SIDES.get(str(files.config.get("model_type")), trained))


def _trained_side(files: ModelFiles) -> int:
    """The side that the model's own processor gives."""
    processor, config = files.processor, files.config.get("vision_config", files.config)
    crop = processor.get("crop_size") if processor.get("do_center_crop", True) else None
    size = crop or processor.get("size")
    if not size and config.get("model_type") not in _DINOV2:  # its config has the largest, 518
        size = config.get("image_size")
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge")
    elif isinstance(size, list):
        size = size[0]
    return min(size, LARGEST_SIDE) if isinstance(size, int) and size > 0 else _USUAL_SIDE
