"""A classifier's answers. The library, the commands, the export and the server all ask here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn._core.arrays import Array, namespace
from everlearn._core.block import Block, Features
from everlearn._core.errors import InputError, warn_caller
from everlearn._data.images import ImagesLike
from everlearn._frontend.base import FrontEnd, Views
from everlearn._learner.label_map import LabelMap
from everlearn._learner.trust import Trust, check_share
from everlearn._local.detector import Detector
from everlearn._local.gauge import NO_MAPS
from everlearn._stats.novelty import NoveltyGauge

_PIXELS_AT_ONCE = 128 * 32 * 32


class Scores(NamedTuple):
    probabilities: Array
    """By class id. Columns for the latest classes may be missing."""
    novelty: Array
    map: Array = None
    """(N, rows, columns), which a predictor adds if it knows patches."""


Scorer = Callable[[Views], Scores]
"""It gives arrays for arrays, and tensors for the tensors that an export traces."""


@dataclass(frozen=True, eq=False)
class Answers:
    """One row for each image.

    Attributes:
        labels: The most probable label.
        confidence: Its probability.
        probabilities: (N, classes), with columns in the order of `classes_`.
        novelty: Higher is less familiar.
        maps: (N, rows, columns), as `novelty_map` gives; None if the model knows no patches.
        least_rate: The lowest share of known images that `is_unknown` can keep its flags to.
    """

    labels: NDArray[Any]
    confidence: NDArray[np.float32]
    probabilities: NDArray[np.float32]
    novelty: NDArray[np.float32]
    maps: NDArray[np.float32] | None
    least_rate: float
    _rarity: NDArray[np.floating[Any]] = field(repr=False)
    _trust: Trust = field(repr=False)

    def is_unknown(self, rate: float = 0.05) -> NDArray[np.bool_]:
        """Whether each image is of no known class. About `rate` of known ones are flagged too."""
        check_share(rate, "rate", 0.05)
        if np.isnan(self._rarity).any():
            raise InputError(
                "this model has no held-out images to tell how novel a known one can be; only "
                "varigrow keeps such scores, and one that stores no images gains them as it learns"
            )
        if rate < self.least_rate:
            warn_caller(rate_complaint(rate, self.least_rate))
        return self._rarity <= rate

    def needs_review(
        self, precision: float = 0.99, unknown_rate: float = 0.05
    ) -> NDArray[np.bool_]:
        """Whether a person should see each answer, so that about `precision` of the rest are right.

        Images that are unknown at `unknown_rate` are marked too. Where the lessons are too few to
        show that precision, all are marked, and a warning says how many more it takes.
        """
        return (self.confidence < _least_confidence(self._trust, precision)) | self.is_unknown(
            unknown_rate
        )


def _least_confidence(trust: Trust, precision: float) -> float:
    threshold = trust.threshold(precision)
    if complaint := trust.complaint(precision):
        warn_caller(complaint)
    return threshold


def rate_complaint(rate: float, least: float) -> str:
    if least == 1:
        return "no rate of flags can be kept until a class has two different images"
    return (
        f"too few different images were taught to flag only {100 * rate:.2g}% of known ones; "
        f"expect about {100 * least:.2g}%"
    )


class Predictor:
    """A classifier as it stood at one moment. It never changes, and any thread may ask it."""

    def __init__(
        self,
        front_end: FrontEnd,
        labels: LabelMap,
        scorer: Scorer,
        gauge: NoveltyGauge | None = None,
        detector: Detector | None = None,
        trust: Trust | None = None,
    ) -> None:
        self._trust = trust or Trust(labels)
        self._front_end, self._scorer, self._gauge = front_end, scorer, gauge
        # A detector joins the cells' novelty in, so what is familiar is on its scale.
        self._flagging = gauge._replace(familiar=detector.familiar) if gauge and detector else gauge
        self._detector, self._grid = detector, front_end.grid if detector else None
        self._classes, self._ids = np.array(labels.classes()), labels.ids(labels.classes())

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted."""
        return self._classes.copy()

    def answer(self, images: ImagesLike) -> Answers:
        """Labels, probabilities and novelty, in one pass."""
        parts = [*self._each_part(images)]
        probabilities, novelty = (np.concatenate([part[k] for part in parts]) for k in range(2))
        maps = np.concatenate([part.map for part in parts]) if self._grid else None
        gauge, rarity, least = self._flagging, np.full_like(novelty, np.nan), 0.0
        if gauge:
            count = self._detector.n_different if self._detector else len(gauge.familiar)
            rarity, least = gauge.rarity(novelty), 1 / (count + 1)
        labels = self._classes[probabilities.argmax(1)]
        own = labels, probabilities.max(1), probabilities, novelty, maps, least
        return Answers(*own, rarity, self._trust)

    def predict(self, images: ImagesLike) -> NDArray[Any]:
        """The most probable label of each image."""
        return self.answer(images).labels

    def predict_proba(self, images: ImagesLike) -> NDArray[np.float32]:
        """(N, classes) probabilities, with columns in the order of `classes_`."""
        return self.answer(images).probabilities

    def novelty(self, images: ImagesLike) -> NDArray[np.float32]:
        """One number for each image; higher is less familiar."""
        return self.answer(images).novelty

    def novelty_map(self, images: ImagesLike) -> NDArray[np.float32]:
        """(N, rows, columns) over each whole, upright image. Known images seldom pass 1."""
        if not self._grid:
            raise InputError(NO_MAPS)
        return np.asarray(self.answer(images).maps)

    def is_unknown(self, images: ImagesLike, rate: float = 0.05) -> NDArray[np.bool_]:
        """Whether each image is of no known class. About `rate` of known ones are flagged too."""
        return self.answer(images).is_unknown(rate)

    def quality(self) -> dict[str, Any]:
        """As `VariGrow.quality`."""
        return self._trust.quality()

    def _each_part(self, images: ImagesLike) -> Iterable[Scores]:
        shapes = (len(self._classes),), (), self._grid or ()
        yield Scores(*(np.zeros((0, *shape), np.float32) for shape in shapes))
        for block in self._front_end.read_parts(images):
            parts = block.split(max(_PIXELS_AT_ONCE // block.images.shape[1] ** 2, 1))
            for part in map(self._front_end.complete, parts):
                yield self._scores(Views(part.images, part.inputs, part.rows, part.tokens))

    def _scores(self, views: Views) -> Scores:
        """With probabilities in the order of `classes_`."""
        if self._detector and views.tokens is None:
            views = views._replace(tokens=self._front_end.cells_of(views.images))
        by_id, novelty, _ = self._scorer(views)
        xp = namespace(by_id)
        padded = xp.concatenate([by_id, xp.zeros_like(by_id[:, :1])], axis=1)
        ordered = padded[:, xp.asarray(self._ids.clip(max=by_id.shape[1]))]
        # By the row alone, since a class of defects is surest where its cells stand out most.
        ordered = self._gauge.doubted(ordered, novelty) if self._gauge else ordered
        if not (self._detector and self._grid):
            return Scores(ordered, novelty)
        maps, local, _ = self._detector.gauge.examine(views.tokens)
        return Scores(ordered, self._detector.joined(novelty, local), maps.reshape(-1, *self._grid))


def trust_in(predictor: Predictor) -> Trust:
    return predictor._trust  # noqa: SLF001


def review_threshold(predictor: Predictor, precision: float) -> float:
    """Below this confidence an answer `needs_review`, with the same warning. It may be infinite."""
    return _least_confidence(trust_in(predictor), precision)


def findings_of(predictor: Predictor, block: Block) -> Features | None:
    """What a monitor needs of a block's tokens."""
    detector = predictor._detector  # noqa: SLF001
    return detector.gauge.packed(block.tokens) if detector and block.tokens is not None else None
