"""Images as data URIs, each of a bounded size."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from everlearn._data.images import to_pillow

_LARGEST_EXACT, _THUMBNAIL = 32, 64  # pixels a side
_JPEG_QUALITY = 85


def thumbnail(pixels: NDArray[np.uint8]) -> str:
    return strip(pixels[None])


def strip(images: NDArray[np.uint8]) -> str:
    """(N, H, W, C) side by side. Small images keep every pixel; large ones shrink."""
    tiles = [*map(to_pillow, images)]
    exact = images.shape[1] <= _LARGEST_EXACT
    if not exact:
        tiles = [tile.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.LANCZOS) for tile in tiles]
    return data_uri(Image.fromarray(np.hstack([np.asarray(tile) for tile in tiles])), exact=exact)


def data_uri(picture: Image.Image, *, exact: bool) -> str:
    encoded, kind = io.BytesIO(), "png" if exact else "jpeg"
    picture.save(encoded, kind, **({} if exact else {"quality": _JPEG_QUALITY, "subsampling": 0}))
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
