"""From a Matplotlib figure to a file's bytes."""

import io

from matplotlib.figure import Figure

_DOTS_PER_INCH = 110


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DOTS_PER_INCH)
    return buffer.getvalue()
