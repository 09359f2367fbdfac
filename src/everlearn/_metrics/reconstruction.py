"""How close pictures are to their originals."""

import numpy as np
from numpy.typing import NDArray

from everlearn._core.block import Images


def squared_errors(originals: Images, copies: Images) -> NDArray[np.float64]:
    """Each image's mean squared error, with pixels in 0..1."""
    differences = np.subtract(originals, copies, dtype=np.float32) / 255
    return np.asarray(np.square(differences).mean(axis=(1, 2, 3)), np.float64)
