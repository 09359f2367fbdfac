"""Local change: a bet that unusual spots have become common, and groups by their spots."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.special import bdtrc

from everlearn._core.block import Block, Features, Indices, State, ranks
from everlearn._local.bank import Bank
from everlearn._local.detector import Detector
from everlearn._local.gauge import LocalGauge
from everlearn._local.survey import SCORE, Survey, most_images, readings_of, usual_class
from everlearn._monitor.evidence import Floats, cautious_p
from everlearn._stats.copies import near_copies

SHARES = np.array([0.04, 0.12, 0.4])
"""Of the stream that has defects, one for each bet."""

_RAREST, _RARE = 1e-3, 0.1  # the p-values that are bet on
_FALL = 2.5  # for each standard deviation; a normal tail falls faster there
_USUAL, _LUCK, _WINDOWS = (0.97, 0.99, 1), 4e-3, (100, 400, 2**31)
_LOCAL = 0.3  # of the cells; an image that is unusual in more is of a new kind altogether
_FEWEST, _WIDTH_OF_A_KIND = 5, 0.85


@dataclass(frozen=True, eq=False)
class Spots:
    """Known patches, and the scores that normal images get against them.

    Attributes:
        familiar: Those scores, sorted.
        count: Of their images, with near copies counted as one.
        has_usual: Whether most normal images are of one class, so that the rest are its defects.
    """

    gauge: LocalGauge
    familiar: Floats
    count: int
    has_usual: bool

    @classmethod
    def of(
        cls, gauge: LocalGauge, scores: NDArray[np.floating], count: int, *, has_usual: bool
    ) -> Self:
        known = gauge.standardised(scores[np.isfinite(scores)].astype(np.float32))
        return cls(gauge, np.sort(known), count, has_usual)

    @classmethod
    def of_model(cls, detector: Detector, survey: Survey) -> Self:
        scores, count = survey.readings[:, SCORE], detector.n_different
        return cls.of(detector.gauge, scores, count, has_usual=detector.lead > 0)

    @classmethod
    def fit(cls, reference: Block, classes: Indices) -> Self | None:
        if reference.tokens is None:
            return None
        rows = np.unique(reference.ids, return_index=True)[1]
        most, cells = most_images(reference.tokens.shape[1]), reference.tokens.shape[1]
        rows = rows[np.sort(ranks(classes[rows]).argsort(kind="stable")[:most])]
        tokens, ids, own = reference.tokens[rows], reference.ids[rows], classes[rows]
        bank = Bank.of(np.concatenate(tokens), ids.repeat(cells), own.repeat(cells))
        groups = near_copies(reference.inputs[rows], own)
        readings = readings_of(bank, None, tokens, ids, groups)
        gauge, usual = LocalGauge.fit(bank, readings), usual_class(np.bincount(classes))
        return cls.of(gauge, readings[:, SCORE], len({*groups}), has_usual=usual is not None)

    def examined(self, block: Block, cells: int) -> Block:
        """With findings in place of tokens. Of an image that has neither, they are NaN."""
        findings = block.findings
        if findings is None and block.tokens is not None:
            findings = self.gauge.packed(block.tokens)
        elif findings is None:
            width = 1 + cells + self.gauge.bank.cells.shape[1]
            findings = np.full((len(block), width), np.nan, np.float16)
        return replace(block, tokens=None, findings=findings)

    def bets(self, scores: Floats) -> Floats:
        """(N, shares): e-values. A score that is NaN settles nothing."""
        p = self.p_values(scores).clip(min=_RAREST)
        ratios = np.where(np.isnan(scores), 1, (p <= _RARE) / p / (1 + np.log(_RARE / _RAREST)))
        return np.asarray(1 + np.outer(ratios - 1, SHARES))

    def p_values(self, scores: Floats) -> Floats:
        """By rank. Past the highest normal score they fall off exponentially."""
        scores = np.nan_to_num(scores, nan=-np.inf)
        above = 1 - self.familiar.searchsorted(scores) / max(len(self.familiar), 1)
        beyond = (scores - self.familiar.max(initial=0)).clip(min=0)
        # Near copies are worth less than their number, but were left out together as well.
        return np.asarray(
            cautious_p(above, (self.count * len(self.familiar)) ** 0.5) * np.exp(-_FALL * beyond)
        )

    def accepting(self, scores: Floats) -> Self:
        """Their patches are gone, so it is how often they stand out that becomes normal."""
        scores = scores[np.isfinite(scores)][-len(self.familiar) :]
        familiar = np.sort(np.concatenate([self.familiar, scores, scores]))
        kept = np.linspace(0, len(familiar) - 1, len(self.familiar)).round().astype(int)
        return replace(self, familiar=familiar[kept])

    def regrouped(
        self,
        groups: list[Indices],
        findings: Features,
        observed: NDArray[np.bool_],
        after_new_look: NDArray[np.bool_],
    ) -> list[Indices]:
        """The rows' `groups`, and those that spots make among the arrivals with `findings`."""
        maps, scores, spots = self.gauge.unpacked(findings)
        bars = np.quantile(self.familiar, _USUAL) if len(self.familiar) else [np.inf]
        lately = (scores[observed & np.isfinite(scores)][-size:] for size in _WINDOWS)
        luck, bar = min((self._luck(own, bar), bar) for own in lately for bar in bars)
        if luck > _LUCK:
            return groups
        is_odd = (scores > bar) & ((maps > 1).mean(1) < _LOCAL)
        if not self.has_usual:  # among many classes, the rows know a new one best
            is_odd[np.concatenate([np.zeros(0, np.int64), *groups])] = False
            is_odd[after_new_look] = False  # blur leaves the same spots on any class
        if len(rows := np.flatnonzero(is_odd & observed)) < _FEWEST:
            return groups
        numbers = fcluster(linkage(spots[rows], "average", "cosine"), _WIDTH_OF_A_KIND, "distance")
        own = [rows[numbers == k] for k in np.flatnonzero(np.bincount(numbers) >= _FEWEST)]
        own = _with_repeats(own, np.flatnonzero(is_odd & ~observed), spots)
        rest = (np.setdiff1d(group, np.concatenate([rows[:0], *own])) for group in groups)
        return sorted([*own, *(each for each in rest if len(each) >= _FEWEST)], key=len)[::-1]

    def _luck(self, scores: Floats, bar: float) -> float:
        """How likely it is that so many of all the scores above `bar` would be of arrivals."""
        own, normal = (int((each > bar).sum()) for each in (scores, self.familiar))
        share = len(scores) / max(len(scores) + len(self.familiar), 1)
        return float(bdtrc(own - 1, own + normal, share))

    def state(self) -> State:
        return {**vars(self), "gauge": self.gauge.state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        own = {"gauge": LocalGauge.from_state(state["gauge"]), "familiar": state["familiar"].copy()}
        return cls(**{**state, **own})


def _with_repeats(groups: list[Indices], repeats: Indices, spots: Features) -> list[Indices]:
    """Images that passed for repeats of others found no group, but join one that has their spot."""
    if not groups:
        return []
    alike = spots[repeats] @ np.stack([spots[rows].mean(0) for rows in groups]).T
    numbers = np.where(1 - alike.max(1) < _WIDTH_OF_A_KIND, alike.argmax(1), -1)
    return [np.union1d(rows, repeats[numbers == k]) for k, rows in enumerate(groups)]
