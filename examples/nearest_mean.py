"""A learner of your own, for `everlearn bench digits.toml --method nearest_mean:NearestMean`."""

from collections import Counter

import numpy as np


class NearestMean:
    """Predicts the class whose mean image is closest."""

    def __init__(self) -> None:
        self.sums: dict[int, np.ndarray] = {}
        self.counts: Counter[int] = Counter()

    def partial_fit(self, images: np.ndarray, labels: np.ndarray) -> None:
        for image, label in zip(images, labels, strict=True):
            self.sums[label] = self.sums.get(label, 0) + image.ravel().astype(float)
            self.counts[label] += 1

    def predict(self, images: np.ndarray) -> np.ndarray:
        means = np.array([total / self.counts[label] for label, total in self.sums.items()])
        closeness = images.reshape(len(images), -1) @ means.T - np.square(means).sum(1) / 2
        return np.array([*self.sums])[closeness.argmax(1)]
