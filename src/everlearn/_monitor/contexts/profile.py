"""What is normal for one context, and the tests that hold a block of images against it."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from everlearn._core.block import Block, Images, State
from everlearn._monitor.contexts.appearance import ClassGaussian
from everlearn._monitor.contexts.level import MovingMoments
from everlearn._monitor.contexts.signature import descriptor_size, pixel_descriptors

SCORE, LABELS, APPEARANCE, SPREAD = "score", "labels", "appearance", "spread"

# The smallest effects that count as a change, however steady the stream has been.
_LEAST_EFFECT = {SCORE: 0.6, LABELS: 0.15, APPEARANCE: 1.5, SPREAD: 1.0}
_THRESHOLD_DEVIATIONS = 3
_SETTLING_IMAGES = 192
_SETTLING_LABELS = 32
_SETTLING_SCORES = 2
_FEWEST_TO_PIN = 32


class TestResult(NamedTuple):
    test: str
    statistic: float
    threshold: float
    settled: bool
    """Whether the context is old enough for this test to raise an alarm."""

    @property
    def ratio(self) -> float:
        return self.statistic / self.threshold


@dataclass(frozen=True)
class BlockMeasurement:
    """One block, measured against one context."""

    pixel_descriptors: Tensor
    targets: Tensor
    distances: Tensor
    scores: Tensor | None
    findings: tuple[TestResult, ...]


class ContextReference:
    def __init__(self, channels: int, tolerance: float, two_sided: bool) -> None:
        self._tolerance = tolerance
        self._two_sided = two_sided
        self._appearance = ClassGaussian(descriptor_size(channels))
        self._scores = MovingMoments(horizon=4, least_spread=0.1)
        self._distances = MovingMoments(horizon=16, least_spread=0.25, variance=0.25)
        self._history = {test: MovingMoments(horizon=32, variance=0.0) for test in _LEAST_EFFECT}

    def read(self, block: Block, scores: Tensor | None) -> BlockMeasurement:
        """Run every test on `block`. `scores` are the learner's own, if it has any to give."""
        look, seen = self._appearance, self._appearance.images
        marks, targets = pixel_descriptors(block.images), torch.from_numpy(block.targets.copy())
        distances, familiar = look.distances(marks), look.is_familiar(targets)
        findings = []
        if scores is not None and self._scores.updates:
            settled = self._scores.updates >= _SETTLING_SCORES and seen >= _SETTLING_IMAGES
            findings.append(self._finding(SCORE, self._sided(self._scores.shift(scores)), settled))
        if seen:
            foreign = 1 - float(familiar.double().mean()) - look.expected_foreign_share()
            spread = self._distances.shift(distances[familiar]) if familiar.sum() >= 8 else 0.0
            error = 2 * look.size / seen  # what imprecise class means add to a shift
            settled = seen >= _SETTLING_IMAGES
            findings += [
                self._finding(LABELS, foreign, seen >= _SETTLING_LABELS),
                self._finding(APPEARANCE, look.mean_shift(marks, targets), settled, error),
                self._finding(SPREAD, spread, settled and self._distances.updates > 0),
            ]
        return BlockMeasurement(marks, targets, distances, scores, tuple(findings))

    def absorb(self, reading: BlockMeasurement) -> None:
        """Accept a block as normal."""
        for finding in reading.findings:
            # A change that slipped past must not blunt the test for long.
            statistic = min(finding.statistic, 3 * finding.threshold)
            self._history[finding.test].update(max(statistic, 0.0))
        if reading.scores is not None:
            self._scores.update_from(reading.scores)
        if self._appearance.images >= _SETTLING_LABELS:
            self._distances.update_from(reading.distances)
        self._appearance.update(reading.pixel_descriptors, reading.targets)

    def pin_scores(self, usual: Tensor | None) -> None:
        """Move the level, which trails a learning model, to where the present weights put it.

        Too few scores cannot place it; then it raises no alarm until it has seen another block.
        """
        if usual is None:
            return
        if len(usual) < _FEWEST_TO_PIN:
            self._scores.updates = min(self._scores.updates, _SETTLING_SCORES - 1)
        else:
            self._scores = replace(self._level_of(usual), updates=self._scores.updates)

    def restart_scores(self, usual: Tensor | None) -> None:
        """One block stands for the level from now on, so the threshold allows for its error.

        Without `usual`, it is the block that was last pinned.
        """
        if usual is not None:
            self._scores = self._level_of(usual)
        self._history[SCORE] = MovingMoments(self._history[SCORE].horizon)
        self._history[SCORE].update(2 * _LEAST_EFFECT[SCORE])

    def forget_lone(self, copied: Sequence[int]) -> None:
        self._appearance.forget_lone(copied)

    def forget_class(self, target: int) -> None:
        self._appearance.forget(torch.arange(self._appearance.classes, device="cpu") == target)

    def scores_differ(self, reading: BlockMeasurement, usual: Tensor) -> bool:
        """Whether the reading's scores stand apart from `usual` ones, given by the same weights."""
        assert reading.scores is not None
        level = MovingMoments(horizon=1, least_spread=self._scores.spread)
        level.update_from(usual)
        noise = 1 / math.sqrt(len(usual))
        gap = self._sided(level.shift(reading.scores))
        return gap > self._tolerance * (_LEAST_EFFECT[SCORE] + noise)

    def surprise(self, images: Images | Tensor, scores: Tensor) -> Tensor:
        """For each image, how unusual its look and its score are, in standard deviations.

        A score below the usual earns no credit: a network can be very sure of nonsense.
        """
        surprise = self._distances.standardise(
            self._appearance.distances(pixel_descriptors(images))
        )
        if self._scores.updates:
            surprise += self._scores.standardise(scores).clamp(min=0)
        return surprise.float()

    def _level_of(self, scores: Tensor) -> MovingMoments:
        level = MovingMoments(self._scores.horizon, self._scores.least_spread)
        level.update_from(scores)
        return level

    def _sided(self, shift: float) -> float:
        return abs(shift) if self._two_sided else shift

    def _finding(
        self, test: str, statistic: float, settled: bool, error: float = 0.0
    ) -> TestResult:
        history = self._history[test]
        usual = history.mean + _THRESHOLD_DEVIATIONS * history.spread
        threshold = self._tolerance * max(_LEAST_EFFECT[test] + error, usual)
        return TestResult(test, statistic, threshold, settled)

    def state(self) -> State:
        return {
            "appearance": self._appearance.state(),
            "scores": asdict(self._scores),
            "distances": asdict(self._distances),
            "history": {test: asdict(level) for test, level in self._history.items()},
        }

    def restore(self, state: State) -> None:
        self._appearance.restore(state["appearance"])
        self._scores, self._distances = (
            MovingMoments(**state["scores"]),
            MovingMoments(**state["distances"]),
        )
        self._history = {test: MovingMoments(**state["history"][test]) for test in self._history}
