"""Scoring a model of latent codes at the end of each phase."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
import torch

from everlearn._core.seeds import generator
from everlearn._data.dataset import Dataset
from everlearn._research.figures.paper import final_figures
from everlearn._research.figures.pictures import traversal_sheet
from everlearn._research.metrics import factors, probes
from everlearn._research.metrics.arrays import Floats
from everlearn._research.metrics.dci import dci
from everlearn._research.metrics.infomec import infomec
from everlearn._research.metrics.posterior import posterior_information
from everlearn._research.metrics.reconstruction import reconstruction_loss, relative_change
from everlearn._stats.axes import FEWEST_CODES, MOST_TURNED, Axes

Scores = Iterator[tuple[str, float]]

_TURNING_ROUNDS = 8


@dataclass(frozen=True)
class _Codes:
    """A phase's exam, as the model encoded it at the end of that phase."""

    exam: Dataset
    means: Floats
    deviations: Floats

    @cached_property
    def active(self) -> list[int]:
        return factors.active_dimensions(self.means)

    @cached_property
    def varying(self) -> dict[str, int]:
        """The column of each factor that varies."""
        if self.exam.factors is None:
            return {}
        varies = factors.varying(self.exam.factors)
        return {name: k for k, name in enumerate(self.exam.factor_names) if varies[k]}

    @cached_property
    def shares(self) -> dict[str, Floats]:
        """By the suffix of each estimator's measures."""
        return {
            "": posterior_information(self.means, self.deviations, self.exam.factors),
            "_histogram": factors.information(self.means, self.exam.factors),
        }

    def factor(self, name: str) -> Any:
        return np.asarray(self.exam.factors)[:, self.varying[name]]


class EncoderExam:
    def __init__(self, exams: Sequence[Dataset], draws_figures: bool) -> None:
        self._exams = exams
        self._draws_figures = draws_figures
        self._codes: list[_Codes] = []
        self._losses: list[list[float]] = []
        self.figures: dict[str, bytes] = {}

    def evaluate(self, model: Any) -> None:
        phase = len(self._codes)
        exam = self._exams[phase]
        self._codes.append(_Codes(exam, *_posterior(model, exam)))
        if not hasattr(model, "inverse_transform"):
            return
        self._losses.append([_loss(model, seen) for seen in self._exams[: phase + 1]])
        if self._draws_figures:
            past = _active_in(self._codes[:-1]) if phase else None
            title = f"After phase {phase + 1}"
            self.figures[f"traversals-{phase + 1}.png"] = traversal_sheet(model, exam, past, title)
            if phase == len(self._exams) - 1:
                self.figures |= final_figures(model, self._exams)

    def curves(self) -> dict[str, list[float]]:
        curves = {"active_dimensions": [float(len(codes.active)) for codes in self._codes]}
        if self._losses:
            curves["first_phase_loss"] = [round(row[0], 3) for row in self._losses]
        return curves

    def scores(self, thorough: bool = True) -> dict[str, float]:
        """A measure that is taken at several changes is averaged over them.

        Unless `thorough`, the slow ones are left out: turned axes, DCI and InfoMEC.
        """
        taken = defaultdict(list)
        for name, value in self._all_scores(thorough):
            taken[name].append(value)
        return {name: fmean(values) for name, values in taken.items()}

    def _all_scores(self, thorough: bool) -> Scores:
        codes = self._codes
        yield from _disentanglement(codes[-1], thorough)
        for phase in range(1, len(codes)):
            yield from _placement(codes[:phase], codes[phase])
        yield from _reuse(codes)
        for number, each in enumerate(codes, 1):
            yield from _classification(each, number)
        for phase, row in enumerate(self._losses[:-1]):
            yield "old_loss_change", relative_change(row[phase], self._losses[-1][phase])
        if self._losses:
            yield "last_loss", self._losses[-1][-1]


def _disentanglement(codes: _Codes, thorough: bool) -> Scores:
    yield "active_dimensions", len(codes.active)
    if not codes.varying:
        return
    truth = codes.exam.factors
    for suffix, shares in codes.shares.items():
        yield f"mig{suffix}", factors.mig_from(shares, truth)
        yield f"mig_sup{suffix}", factors.mig_sup_from(shares, codes.active)
    if not thorough:
        return
    if turned := _turned(codes):
        yield "mig_turned", factors.mig_from(turned.shares[""], truth)
        yield "mig_sup_turned", factors.mig_sup_from(turned.shares[""], turned.active)
    yield from zip(("dci_d", "dci_c", "dci_i"), dci(codes.means, truth), strict=True)
    yield from zip(("info_m", "info_e", "info_c"), infomec(codes.means, truth), strict=True)


def _turned(codes: _Codes) -> _Codes | None:
    """With CUDOS's last step, which any method's codes can take."""
    if len(codes.means) < FEWEST_CODES or not 0 < len(codes.active) <= MOST_TURNED:
        return None
    axes, rng = Axes(codes.means.shape[1]), generator(0, "axes")
    means, deviations = (
        torch.tensor(v, device="cpu").float() for v in (codes.means, codes.deviations)
    )
    for _ in range(_TURNING_ROUNDS):
        axes.fit(means, deviations, np.array(codes.active), axes.partners >= 0, rng)
    turned = axes(means), axes.deviations(means, deviations)
    return _Codes(codes.exam, *(values.double().numpy() for values in turned))


def _placement(earlier: Sequence[_Codes], now: _Codes) -> Scores:
    """Where the factors that vary for the first time have gone."""
    past = _active_in(earlier)
    yield "new_dimensions", len(set(now.active) - past)
    for name, column in now.varying.items():
        if not any(name in codes.varying for codes in earlier):
            for suffix, shares in now.shares.items():
                yield f"leak{suffix}", factors.leak(shares, past, column)
            yield "new_factor_share", factors.factor_learned(now.shares[""], column)
            accuracy = probes.classifier_accuracy(now.means, now.factor(name), now.active)
            yield "new_factor_accuracy", accuracy


def _reuse(phases: Sequence[_Codes]) -> Scores:
    """Of each factor, at the first change that it varies on both sides of."""
    frozen: dict[str, float] = {}
    for before, after in pairwise(phases):
        past = before.active
        for name in [n for n in before.varying if n in after.varying and n not in frozen]:
            old, new = (before.means, before.factor(name)), (after.means, after.factor(name))
            frozen[name] = probes.reuse_r2(*old, *new, past)
            refitted = probes.refitted_linear_r2(*new, past)
            yield f"reuse.{name}", frozen[name]
            yield f"r2.{name}", refitted
            yield f"r2_change.{name}", refitted - probes.refitted_linear_r2(*old, past)
    frozen.pop("class", None)  # two moving sets share the name, but not the classes
    if frozen:
        yield "worst_reuse", min(frozen.values())


def _classification(codes: _Codes, phase: int) -> Scores:
    if codes.exam.labels is not None:
        inactive = set(range(codes.means.shape[1])) - set(codes.active)
        for kind, dimensions in (("active", codes.active), ("inactive", inactive)):
            accuracy = probes.classifier_accuracy(codes.means, codes.exam.labels, dimensions)
            yield f"{kind}_accuracy.{phase}", accuracy


def _active_in(phases: Sequence[_Codes]) -> set[int]:
    return {dimension for codes in phases for dimension in codes.active}


def _posterior(model: Any, exam: Dataset) -> tuple[Floats, Floats]:
    if hasattr(model, "posterior"):
        means, deviations = model.posterior(exam.images)
        return np.asarray(means, np.float64), np.asarray(deviations, np.float64)
    means = np.asarray(model.transform(exam.images), np.float64)
    return means, np.zeros_like(means)


def _loss(model: Any, exam: Dataset) -> float:
    if hasattr(model, "reconstruct"):
        drawn = model.reconstruct(exam.images)
    else:
        drawn = model.inverse_transform(model.transform(exam.images))
    return reconstruction_loss(np.asarray(exam.images), drawn)
