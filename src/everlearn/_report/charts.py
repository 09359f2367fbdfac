"""The geometry of line charts. Places are percentages, so a chart fits any width."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike, NDArray

_LOG_OFFSET = 0.2  # gives zero a place on a logarithmic axis
_MOST_DOTS = 24


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    warp: Callable[[Any], Any] = np.asarray

    def place(self, values: ArrayLike) -> NDArray[np.float64]:
        """0 at the low end and 100 at the high end."""
        low, high, warped = (self.warp(v) for v in (self.low, self.high, np.asarray(values)))
        return np.asarray(100 * (warped - low) / (high - low), np.float64).clip(0, 100).round(2)


class Line(NamedTuple):
    name: str
    colour: str
    """A class of the style sheet."""
    xs: ArrayLike
    ys: ArrayLike


class Band(NamedTuple):
    """A stretch of the x axis that one context held."""

    left: float
    width: float
    context: int


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: Sequence[Line]
    bands: Sequence[Band] = ()
    threshold: float | None = None

    def points(self, line: Line) -> list[tuple[float, float]]:
        xs, ys = self.x.place(line.xs), (100 - self.y.place(line.ys)).round(2)
        return list(zip(xs.tolist(), ys.tolist(), strict=True))

    def dots(self, line: Line) -> list[tuple[float, float]]:
        points = self.points(line)
        return points if len(points) <= _MOST_DOTS else []


def count_axis(title: str, high: float, low: float = 0) -> Axis:
    high, short = max(high, low + 1), EngFormatter(sep="")
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10], integer=True).tick_values(low, high)
    return Axis(title, low, high, {tick: short(tick) for tick in ticks if low <= tick <= high})


def value_axis(title: str, low: float, high: float, style: str = "{:g}") -> Axis:
    """From a round number at or below `low` to one at or above `high`."""
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high if high > low else low + 1)
    return Axis(title, ticks[0], ticks[-1], {tick: style.format(tick) for tick in ticks})


def ratio_axis(title: str, high: float) -> Axis:
    """Logarithmic, yet from zero."""
    high, short = max(1.3 * high, 3.0), EngFormatter(sep="")
    ticks = [0.0, *(10.0 ** np.arange(np.log10(high))), *([3.0] if high < 30 else [])]
    labels = {tick: short(tick) for tick in ticks}
    return Axis(title, 0, high, labels, lambda values: np.log(values + _LOG_OFFSET))
