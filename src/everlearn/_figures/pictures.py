"""Sheets of captioned picture rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from everlearn._core.block import Images
from everlearn._core.files import PathLike, atomic_write
from everlearn._learners.cudos.learner import CUDOS

_TILE, _GAP, _MARGIN, _TITLE_HEIGHT = 64, 2, 14, 36
_TRAVERSAL_STEPS = 10
_INK, _ACCENT = "#222222", "#c2410c"


class Row(NamedTuple):
    caption: str
    images: Images
    highlighted: bool = False


def traversal(model: CUDOS, images: Images, dimension: int) -> Images:
    """The most typical of `images`, with one dimension swept over the range that they cover."""
    codes = model.transform(images)
    typical = codes[np.square(codes - np.median(codes, axis=0)).sum(axis=1).argmin()]
    swept = np.tile(typical, (_TRAVERSAL_STEPS, 1))
    low, high = np.percentile(codes[:, dimension], [1, 99])
    swept[:, dimension] = np.linspace(low, high, len(swept))
    return model.inverse_transform(swept)


def save_sheet(path: PathLike, title: str, rows: Sequence[Row]) -> None:
    font, title_font = ImageFont.load_default(14), ImageFont.load_default(17)
    left = 2 * _MARGIN + round(max(font.getlength(row.caption) for row in rows))
    pitch = _TILE + _GAP
    right = max(left + pitch * max(len(row.images) for row in rows), title_font.getlength(title))
    size = (round(right) + 2 * _MARGIN, _TITLE_HEIGHT + pitch * len(rows) + 2 * _MARGIN)
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    pen.text((_MARGIN, _MARGIN), title, _INK, title_font)
    for number, row in enumerate(rows):
        top = _MARGIN + _TITLE_HEIGHT + number * pitch
        colour = _ACCENT if row.highlighted else _INK
        pen.text((_MARGIN, top + _TILE // 2), row.caption, colour, font, anchor="lm")
        for column, pixels in enumerate(row.images):
            tile = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            sheet.paste(
                tile.resize((_TILE, _TILE), Image.Resampling.BICUBIC), (left + column * pitch, top)
            )
    with atomic_write(path) as file:
        sheet.save(file, "PNG")
