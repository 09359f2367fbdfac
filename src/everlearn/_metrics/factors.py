"""How latent codes relate to true factors, from histograms of the codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import mutual_info_score

_BINS = 20


def information(codes: NDArray[Any], factors: NDArray[Any]) -> NDArray[np.float64]:
    """I(code j; factor k) / H(factor k), (latents, factors). A constant factor scores 0."""
    binned = [np.digitize(c, np.linspace(c.min(), c.max(), _BINS + 1)[1:-1]) for c in codes.T]
    shared = np.array([[mutual_info_score(f, c) for f in factors.T] for c in binned])
    entropies = np.array([mutual_info_score(f, f) for f in factors.T])
    return np.asarray(shared / np.where(varying(factors), entropies, np.inf))


def varying(factors: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray((factors != factors[0]).any(axis=0))


def mig(codes: NDArray[Any], factors: NDArray[Any]) -> float:
    """Mutual information gap (Chen et al., 2018), over the factors that vary."""
    ranked = np.sort(np.pad(information(codes, factors), ((1, 0), (0, 0))), axis=0)
    gaps = (ranked[-1] - ranked[-2])[varying(factors)]
    return float(gaps.mean()) if len(gaps) else 0.0
