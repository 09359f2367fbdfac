"""One round of training: judge the present experts, grow or replay one, and see what it earns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn._core.arrays import Floats, softmax
from everlearn._core.block import Features, Indices, Tokens
from everlearn._experts.expert import Career, Expert, ExpertSettings
from everlearn._experts.panel import Panel, Readout
from everlearn._experts.trials import Trials
from everlearn._stats.assessment import LeftOut
from everlearn._stats.lda import Lda, Variant
from everlearn._stats.moments import ClassMoments

_MOST_EXPERTS = 3
_HELD_SHARE, _FEWEST_HELD, _MOST_HELD = 0.3, 16, 600
_SERVING_LOSS = 0.02  # for each lesson; below it there is nothing left to gain
_LEAST_GAIN, _LEAST_SHARE = 5.0, 0.05  # in summed log loss; less may be chance
_OLD_EVIDENCE = 0.5
_NEW_ENERGY = 0.6  # standard deviations
_TRIAL_STEPS, _PASSES, _FEWEST_STEPS, _MOST_STEPS = 300, 10, 400, 800
_SHRINKAGE = 0.06
_ROW_WEIGHTS = np.array([0.02, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1, 1.25], np.float32)
_EXPERT_WEIGHTS = np.array([0, *np.geomspace(0.5, 40, 24)], np.float32)
_USUAL_WEIGHT, _PRIOR = 10, 0.3  # where every lesson is answered rightly, nothing else bounds it
_RIVALS = 16
_LEAST_PROBABILITY = 1e-3  # so that wrong labels cannot rule the loss


class Judgement(NamedTuple):
    """On the held-out lessons, under each choice of weights."""

    losses: Floats
    accuracies: Floats
    held: NDArray[np.bool_]
    contenders: Indices
    """(lessons, rivals): class ids."""
    logits: tuple[Floats, Floats]
    """Of the contenders: the class statistics', and the experts'."""

    def accuracy(self, losses: Floats) -> float:
        return float(self.accuracies.flat[losses.argmin()])


@dataclass(frozen=True)
class Round:
    """It owns all that it reads, so that it can run while the model answers and learns.

    Attributes:
        tokens: Of a sample of the lessons, with their class ids as `targets`.
        classes: The ids that stand for their labels.
        groups: Near copies are in one.
        left_out: The class statistics' logits for some of the lessons, each without its group.
        until: The position in the stream.
    """

    panel: Panel
    tokens: Tokens
    ids: Indices
    targets: Indices
    classes: Indices
    positions: Indices
    groups: Indices
    left_out: Callable[[NDArray[np.bool_]], Floats]
    until: int
    n_lessons: int
    settings: ExpertSettings
    rng: np.random.Generator

    def run(self, after_step: Callable[[], object] = bool) -> Panel:
        """`after_step` may wait, or raise to give the round up."""
        seen_until = max((each.career.until for each in self.panel.experts), default=-np.inf)
        held = self._held_out(self.positions >= seen_until)
        if held.sum() < _FEWEST_HELD:
            afresh = replace(self, panel=Panel())
            return afresh.run(after_step) if self.panel.experts else Panel(n_lessons=self.n_lessons)
        rows, present = self.left_out(held), [*self.panel.experts]
        features = [expert.features_of(self.tokens) for expert in present]
        before = self._judged(features, held, rows)
        earlier = 0 if self.panel.evidence is None else _OLD_EVIDENCE * self.panel.evidence
        if before.losses.min() < _SERVING_LOSS * held.sum():
            return self._concluded(present, features, before, earlier)

        from everlearn._experts.training import Trainer  # which imports torch

        parent, kept = self._choice([each[held] for each in features])
        classes = np.unique(self.classes, return_inverse=True)[1]
        trainer = Trainer(self.tokens, classes, parent, self.settings, self.rng, after_step)
        trial = trainer.train(np.flatnonzero(~held), _TRIAL_STEPS, prunes=False)
        own, others = trial.features_of(self.tokens), [features[place] for place in kept]
        after = self._judged([*others, own], held, rows)
        if after.losses.min() >= before.losses.min() or not _earns(after.losses + earlier):
            return self._concluded(present, features, before, earlier)
        # It has earned its place, so now it may learn from the held-out lessons too.
        steps = min(max(_PASSES * len(held) // 32, _FEWEST_STEPS), _MOST_STEPS)
        expert = trainer.train(np.arange(len(held)), steps, prunes=True)
        energies = trial.energies(own[held], self.settings.temperature)
        career = Career(
            self.until,
            len(held),
            expert.career.full_parameters,
            (float(energies.mean()), float(energies.std()) + 1e-6),
            int(held.sum()),
            (before.accuracy(before.losses), after.accuracy(after.losses)),
        )
        experts = [*(present[place] for place in kept), expert._replace(career=career)]
        features = [*others, expert.features_of(self.tokens)]
        return self._concluded(experts, features, after, earlier)

    def _held_out(self, unseen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Whole groups that no expert has seen, a share of each class and never all of it."""
        sizes, share = np.bincount(self.groups), min(_HELD_SHARE, _MOST_HELD / max(unseen.sum(), 1))
        is_free, is_held = np.bincount(self.groups, unseen) == sizes, np.zeros(len(sizes), bool)
        for target in np.unique(self.classes[unseen]):
            own = self.classes == target
            groups = self.rng.permutation(np.unique(self.groups[own]))
            groups = groups[is_free[groups]][int(is_free[groups].all()) :]
            taken = sizes[groups].cumsum() - sizes[groups] / 2
            is_held[groups[taken <= max(share * (own & unseen).sum(), sizes[groups[:1]].sum())]] = (
                True
            )
        return np.asarray(is_held[self.groups])

    def _choice(self, of_unseen: Sequence[Features]) -> tuple[Expert | None, list[int]]:
        """The expert to start from, and those that stay as they are, by the mode of q(z|x)."""
        experts, places = self.panel.experts, [*range(len(self.panel.experts))]
        if not experts:
            return None, []
        temperature = self.settings.temperature
        mismatches = [
            abs(expert.energies(own, temperature).mean() - mean) / spread / _NEW_ENERGY
            for expert, own in zip(experts, of_unseen, strict=True)
            for mean, spread in [expert.career.usual_energy]
        ]
        if min(mismatches) <= 1 - np.log(self.settings.alpha):  # familiar: that one is replayed
            return experts[places.pop(int(np.argmin(mismatches)))], places
        room = min(_MOST_EXPERTS, self.settings.max_contexts) - 1
        return experts[-1], places[max(len(places) - room, 0) :]

    def _judged(
        self, features: Sequence[Features], held: NDArray[np.bool_], rows: Floats
    ) -> Judgement:
        answers, own = self.classes[held], np.zeros_like(rows)
        rows = np.where(np.isin(np.arange(rows.shape[1]), self.classes), rows, -np.inf)
        if features:
            columns = np.concatenate(features, axis=1)
            lda, width = self._analysed(columns), columns.shape[1]
            left_out = LeftOut(lda, width, columns[held], answers, self.groups[held])
            logits = left_out.logits({Variant(width, True): float(lda.radii(width).mean()) ** -2})
            own[:, : logits.shape[1]] = logits.clip(min=-1e3)
        # The right class and its nearest rivals hold all the probability that matters.
        is_right = np.arange(rows.shape[1]) == answers[:, None]
        places = np.argsort(-np.where(is_right, np.inf, softmax(rows) + softmax(8 * own)))[
            :, :_RIVALS
        ]
        rows, own = (np.take_along_axis(each, places, 1) for each in (rows, own))
        rows = rows.clip(min=-1e4)
        joint = np.multiply.outer(_ROW_WEIGHTS, rows)[:, None] + np.multiply.outer(
            _EXPERT_WEIGHTS, own
        )
        losses = -np.log(softmax(joint)[..., 0] + _LEAST_PROBABILITY).sum(2, dtype=np.float64)
        accuracies = (joint[..., 0] > joint[..., 1:].max(3, initial=-np.inf)).mean(2)
        return Judgement(losses, accuracies, held, places, (rows, own))

    def _analysed(self, features: Features) -> Lda:
        moments = ClassMoments.empty(width := features.shape[1])
        moments = moments.including(features.astype(np.float64), self.classes)
        return Lda(moments, _SHRINKAGE * width**0.5)

    def _concluded(
        self,
        experts: Sequence[Expert],
        features: Sequence[Features],
        judgement: Judgement,
        earlier: Floats | float = 0,
    ) -> Panel:
        evidence = judgement.losses + earlier
        if not (experts and _earns(evidence)):
            return Panel(n_lessons=self.n_lessons)
        columns = np.concatenate(features, axis=1)
        lda, width = self._analysed(columns), columns.shape[1]
        radius, nothing = float(lda.radii(width).mean()), np.zeros(0, np.int64)
        readout = Readout(lda.centre, lda.whitening, radius, nothing, np.zeros((0, width)))
        prior = _PRIOR * np.log(_EXPERT_WEIGHTS.clip(min=_USUAL_WEIGHT) / _USUAL_WEIGHT) ** 2
        row, own = np.unravel_index((evidence + prior).argmin(), evidence.shape)
        weights = float(_ROW_WEIGHTS[row]), float(_EXPERT_WEIGHTS[own])
        readout = readout.including(columns, self.targets)
        trials = self._trials(judgement, weights).after(self.panel.trials)
        return Panel((*experts,), readout, self.until, self.n_lessons, weights, evidence, trials)

    def _trials(self, judgement: Judgement, weights: tuple[float, float]) -> Trials:
        chances = softmax(weights[0] * judgement.logits[0] + weights[1] * judgement.logits[1])
        guesses = np.take_along_axis(judgement.contenders, chances.argmax(1)[:, None], 1)[:, 0]
        firsts = np.unique(self.groups, return_index=True)[1]
        positions = self.positions.astype(np.int64)
        own, groups = positions[judgement.held], positions[firsts][self.groups[judgement.held]]
        n_classes = np.full_like(guesses, self.classes.max() + 1)
        return Trials(own, groups, guesses, chances.max(1), n_classes)


def _earns(losses: Floats) -> bool:
    alone = losses[:, 0].min()
    return bool(alone - losses.min() > max(_LEAST_GAIN, _LEAST_SHARE * alone))
