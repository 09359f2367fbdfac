"""Accuracy, overall and by class."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any


def class_report(
    truth: Sequence[Hashable], guesses: Sequence[Hashable], known: Sequence[Hashable]
) -> dict[str, Any]:
    """Images of a class that is not `known` count as wrong, and the class is named."""
    totals = Counter(truth)
    hits = Counter(true for true, guess in zip(truth, guesses, strict=True) if true == guess)
    labels = sorted(totals, key=lambda label: (isinstance(label, str), label))
    learned = set(known)
    return {
        "accuracy": hits.total() / len(truth),
        "n_images": len(truth),
        "per_class": {
            str(label): {"accuracy": hits[label] / totals[label], "n_images": totals[label]}
            for label in labels
        },
        "unseen_classes": [label for label in labels if label not in learned],
    }
