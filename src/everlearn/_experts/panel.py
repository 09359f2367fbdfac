"""The experts that a model has, and the discriminant that reads their features side by side."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from everlearn._core.arrays import Array, Floats, namespace, packed, softmax, unpacked
from everlearn._core.block import Features, Indices, State, Tokens, key_of
from everlearn._experts.expert import Expert
from everlearn._experts.trials import Trials
from everlearn._stats.lda import Discriminant
from everlearn._storage import model_file

_FEWEST_FOR_A_SAY = 3  # of a class's images, unless it has no more
_NO_TRIALS = Trials()


class Readout(NamedTuple):
    """Its whitening is that of the last round of training. Its class means go on from there."""

    centre: Floats
    whitening: Floats
    radius: float
    counts: Indices
    sums: Floats
    """By class id."""

    def including(self, features: Features, targets: Indices) -> "Readout":
        room = (0, max(targets.max(initial=-1) + 1 - len(self.counts), 0))
        counts, sums = np.pad(self.counts, room), np.pad(self.sums, (room, (0, 0)))
        np.add.at(counts, targets, 1)
        np.add.at(sums, targets, features)
        return self._replace(counts=counts, sums=sums)

    def discriminant(self, standing: Indices, taught: Indices) -> Discriminant:
        """By angle, with a logit of about 1 for a class's own mean.

        `taught` counts the images of each class. One of which it has seen too few gets -inf.
        """
        counts, sums = np.zeros_like(taught), np.zeros((len(taught), len(self.centre)))
        own = np.flatnonzero(self.counts)
        np.add.at(counts, standing[own], self.counts[own])
        np.add.at(sums, standing[own], self.sums[own])
        means = (sums / counts.clip(min=1)[:, None] - self.centre).astype(
            np.float32
        ) @ self.whitening
        lengths = np.linalg.norm(means, axis=1) * self.radius + 1e-12
        weight = self.whitening @ means.T / lengths
        has_a_say = counts >= taught.clip(1, _FEWEST_FOR_A_SAY)
        return Discriminant(weight, np.where(has_a_say, -self.centre @ weight, -np.inf))


class Opinion(NamedTuple):
    """What the experts make of an image, and how much that counts."""

    experts: tuple[Expert, ...]
    discriminant: Discriminant
    weights: tuple[float, float]

    def revised(self, logits: Array, tokens: Array) -> Array:
        """Probabilities. None moves to or from a class that the experts have not met."""
        xp, covered = namespace(logits), self._covered(logits.shape[1])
        tokens = xp.asarray(tokens, dtype=xp.float32)
        features = xp.concatenate([expert.features(tokens) for expert in self.experts], axis=1)
        own = self.discriminant.logits(features)[:, : logits.shape[1]]
        plain, finite = softmax(logits), logits.clip(min=-1e30)
        joint = softmax(self.weights[0] * finite + self.weights[1] * own)
        share = (plain * xp.asarray(covered.astype(np.float32))).sum(1)[:, None]
        return xp.where(xp.asarray(covered), share * joint, plain)

    def _covered(self, classes: int) -> NDArray[np.bool_]:
        return np.asarray(self.discriminant.bias[:classes] > -np.inf)


@dataclass(frozen=True, eq=False)
class Panel:
    """It never changes. Without a `readout` it has no say.

    Attributes:
        until: The readout holds no lesson from this position in the stream on.
        n_lessons: How many there were to train on at the last round.
        weights: Of the class statistics' logits, and of the experts'.
        evidence: The loss on unseen lessons under each choice of weights, over the rounds so far.
    """

    experts: tuple[Expert, ...] = ()
    readout: Readout | None = None
    until: int = 0
    n_lessons: int = 0
    weights: tuple[float, float] = (1, 0)
    evidence: Floats | None = None
    trials: Trials = _NO_TRIALS

    @cached_property
    def key(self) -> int:
        return key_of(model_file.pack(self.state()))

    def features_of(self, tokens: Tokens) -> Features:
        return np.concatenate([expert.features_of(tokens) for expert in self.experts], axis=1)

    def opinion(self, standing: Indices, taught: Indices) -> Opinion | None:
        if not self.readout:
            return None
        discriminant = self.readout.discriminant(standing, taught)
        has_a_choice = np.isfinite(discriminant.bias).sum() > 1
        return Opinion(self.experts, discriminant, self.weights) if has_a_choice else None

    def without(self, position: int) -> "Panel":
        """With nothing that has seen the lesson at `position`."""
        if not self.experts or position >= self.until:
            return self
        experts = tuple(each for each in self.experts if position >= each.career.until)
        until = max((each.career.until for each in experts), default=0)
        return Panel(experts, until=until, trials=self.trials.select(self.trials.positions < until))

    def including(self, features: Features, targets: Indices, until: int) -> "Panel":
        assert self.readout
        return replace(self, readout=self.readout.including(features, targets), until=until)

    def state(self) -> State:
        readout = self.readout and self.readout._replace(whitening=packed(self.readout.whitening))
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return own | {"experts": [each.state() for each in self.experts], "readout": readout}

    @classmethod
    def from_state(cls, state: State) -> Self:
        readout = state["readout"] and Readout(*state["readout"])
        own = {
            "experts": tuple(map(Expert.from_state, state["experts"])),
            "readout": readout and readout._replace(whitening=unpacked(readout.whitening)),
            "weights": tuple(state["weights"]),
            "trials": Trials(*map(np.array, state["trials"])),
        }
        return cls(**{**state, **own})


NO_EXPERTS = Panel()
