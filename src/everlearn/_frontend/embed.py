"""A front end's features, with no model."""

import os

import numpy as np

from everlearn._core.block import Features
from everlearn._core.errors import InputError
from everlearn._data.feed import parts
from everlearn._data.images import ImagesLike
from everlearn._frontend.choice import FrontEndSettings, checked, new_front_end
from everlearn._frontend.speeds import Speed
from everlearn._nn.devices import resolve_device


def embed(
    images: ImagesLike,
    backbone: str | os.PathLike[str] = "facebook/dinov2-small",
    image_size: int | None = None,
    *,
    speed: Speed = "balanced",
    device: str = "auto",
) -> Features:
    """One row of features for each image, as a model with this `backbone` would read it.

    Args:
        images: Anything that `partial_fit` takes.
        backbone: A pretrained model's name on the Hugging Face Hub, or its folder; or
            `"patches"`, which needs no download.
        image_size: The side that images are resized to. By default, as for a new model.
        speed: `"fast"`, `"balanced"` or `"best"`, as for a model.
        device: Where to run a pretrained model.
    """
    settings = FrontEndSettings.resolve(
        {"backbone": backbone, "image_size": image_size, "speed": speed}
    )
    if settings.front_end == "pixels":
        raise InputError(
            f"backbone={backbone!r} has no features until it is trained; give a pretrained "
            'model or "patches"'
        )
    front_end, rows = None, []
    for part in parts(images):
        batch = checked(settings, part.images)
        first = batch if len(batch) else np.zeros((1, 8, 8, 3), np.uint8)
        front_end = front_end or new_front_end(settings, first, resolve_device(device))
        rows.append(np.asarray(front_end.encode(batch).rows))
    return np.concatenate(rows)
