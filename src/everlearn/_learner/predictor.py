"""A classifier's answers. The library, the commands, the export and the server all ask here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from everlearn._core.errors import InputError
from everlearn._data.images import ImagesLike
from everlearn._frontend.base import FrontEnd, Views
from everlearn._learner.graph import Traceable
from everlearn._learner.label_map import LabelMap
from everlearn._nn.devices import full_precision
from everlearn._nn.pixels import images_per_query


class Scores(NamedTuple):
    probabilities: Tensor
    """By class id. Columns for the latest classes may be missing."""
    novelty: Tensor
    rarity: Tensor | None = None
    """The share of known images that would be as novel, if the method can tell."""


Scorer = Callable[[Views], Scores]


@dataclass(frozen=True, eq=False)
class Answers:
    """One row for each image.

    Attributes:
        labels: The most probable label.
        confidence: Its probability.
        probabilities: (N, classes), with columns in the order of `classes_`.
        novelty: Higher is less familiar.
    """

    labels: NDArray[Any]
    confidence: NDArray[np.float32]
    probabilities: NDArray[np.float32]
    novelty: NDArray[np.float32]
    _rarity: NDArray[np.float32] = field(repr=False)

    def is_unknown(self, rate: float = 0.05) -> NDArray[np.bool_]:
        """Whether each image is of no known class. About `rate` of known ones are flagged too."""
        if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 < rate < 1:
            raise InputError(f"rate must be a number between 0 and 1, such as 0.05, not {rate!r}")
        if np.isnan(self._rarity).any():
            raise InputError(
                "this model has no held-out images to tell how novel a known one can be; only "
                "varigrow keeps such scores, and one that stores no images gains them as it learns"
            )
        return self._rarity <= rate


class Predictor:
    """A classifier as it stood at one moment. It never changes, and any thread may ask it."""

    def __init__(self, front_end: FrontEnd, labels: LabelMap, scorer: Scorer) -> None:
        self._front_end, self._scorer = front_end, scorer
        self._classes = np.array(labels.classes())
        self._ids = torch.from_numpy(labels.ids(labels.classes()))
        self._n_ids = len(labels)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted."""
        return self._classes.copy()

    def answer(self, images: ImagesLike) -> Answers:
        """Labels, probabilities and novelty, in one pass."""
        parts = zip(*self._each_part(images), strict=True)
        probabilities, novelty, rarity = map(np.concatenate, parts)
        labels = self._classes[probabilities.argmax(1)]
        return Answers(labels, probabilities.max(1), probabilities, novelty, rarity)

    def predict(self, images: ImagesLike) -> NDArray[Any]:
        """The most probable label of each image."""
        return self.answer(images).labels

    def predict_proba(self, images: ImagesLike) -> NDArray[np.float32]:
        """(N, classes) probabilities, with columns in the order of `classes_`."""
        return self.answer(images).probabilities

    def novelty(self, images: ImagesLike) -> NDArray[np.float32]:
        """One number for each image; higher is less familiar."""
        return self.answer(images).novelty

    def is_unknown(self, images: ImagesLike, rate: float = 0.05) -> NDArray[np.bool_]:
        """Whether each image is of no known class. About `rate` of known ones are flagged too."""
        return self.answer(images).is_unknown(rate)

    def _each_part(self, images: ImagesLike) -> Iterable[tuple[NDArray[Any], ...]]:
        yield np.zeros((0, len(self._classes)), np.float32), *np.zeros((2, 0), np.float32)
        for block in self._front_end.read_parts(images):
            for part in block.split(images_per_query(block.images.shape[1])):
                with torch.no_grad(), full_precision():
                    scores = self._scores(Views.of(self._front_end.complete(part)))
                silent = torch.full_like(scores.novelty, torch.nan)
                rarity = silent if scores.rarity is None else scores.rarity
                yield scores.probabilities.numpy(), scores.novelty.numpy(), rarity.numpy()

    def _scores(self, views: Views) -> Scores:
        """With probabilities in the order of `classes_`."""
        by_id, novelty, rarity = self._scorer(views)
        by_id = functional.pad(by_id.cpu().float(), (0, self._n_ids - by_id.shape[1]))
        return Scores(by_id.index_select(1, self._ids), novelty.cpu().float(), rarity)


def traceable(predictor: Predictor) -> Traceable:
    """To probabilities and novelty, by the very code that answers in the library."""
    front_end, scorer = predictor._front_end, predictor._scorer  # noqa: SLF001
    scores = predictor._scores  # noqa: SLF001
    own = [scorer] if isinstance(scorer, nn.Module) else []
    return Traceable(lambda batch: scores(front_end.trace(batch))[:2], [*front_end.modules(), *own])
