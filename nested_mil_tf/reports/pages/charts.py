"""Charts as plain numbers, which parts.html draws as SVG."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from nested_mil_tf.reports.pages.numbers import brief

_MOST_POINTS = 150


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[float]
    """The first and the last are its ends."""
    label: Callable[[float], str] = "{:.0%}".format
    warp: Callable[[float], float] = float
    """Distances along the axis are those between warped values."""

    def place(self, value: float) -> float:
        """From 0 at the first tick to 1 at the last."""
        first, last = self.warp(self.ticks[0]), self.warp(self.ticks[-1])
        return float((self.warp(value) - first) / (last - first))


@dataclass(frozen=True)
class Series:
    style: Literal["line", "guide", "dots", "mark", "cloud", "strays"]
    points: Sequence[Sequence[float]]
    """Each is x and y; a dot's is followed by the low and high ends of its interval."""
    legend: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]


def share_axis(title: str, lowest: float = 0) -> Axis:
    """Up to 100%, from a round share at or below `lowest`."""
    step = next(step for step in (1, 2, 5, 10, 25) if 100 - 5 * step <= 100 * lowest)
    return Axis(title, [tick / 100 for tick in range(max(0, 100 - 5 * step), 101, step)])


def number_axis(title: str, values: Sequence[float], whole: bool = False) -> Axis:
    """From zero, or from the lowest value if that is negative."""
    ticks = MaxNLocator(5, integer=whole).tick_values(min(0, *values), max(0, *values) or 1)
    return Axis(title, [float(tick) for tick in ticks], brief)


def line(x: ArrayLike, y: ArrayLike, legend: str = "") -> Series:
    """Thinned, so that the page's size does not follow the data's."""
    points = np.column_stack([x, y])
    kept = np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).round().astype(int)
    return Series("line", points[kept].tolist(), legend)
