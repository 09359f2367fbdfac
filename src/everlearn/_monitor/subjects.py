"""What an image is of, as far as the reference can tell with no labels.

Two images may be alike for their background or their light. But nearest neighbours mostly share a
class, so a walk from neighbour to neighbour stays within one, and where it ends tells the subject.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from everlearn._core.block import Indices
from everlearn._core.seeds import generator

WIDTH = 64
_MOST_STEPS = 16


def diffused(neighbours: Indices) -> NDArray[np.float64]:
    """Random vectors, one for each point, averaged again and again over the graph of neighbours."""
    count, each = neighbours.shape
    starts = np.arange(0, neighbours.size + 1, each)
    links = sparse.csr_array((np.ones(neighbours.size), neighbours.ravel(), starts), (count, count))
    links = links + links.T
    degrees = links.sum(axis=1)[:, None]
    vectors = generator(0, "subjects").normal(size=(count, WIDTH))
    for _ in range(min(2 + count // 50, _MOST_STEPS)):
        vectors = links @ vectors / degrees
    vectors -= vectors.mean(axis=0)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30))
