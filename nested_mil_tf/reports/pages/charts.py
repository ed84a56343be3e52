"""Charts as plain numbers, which charts.html draws as SVG."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from nested_mil_tf.reports.pages.numbers import tick_label

MOST_AXIS_STEPS = 5
_PERCENT_STEPS = (1, 2, 5, 10, 25)
_MOST_POINTS = 150


@dataclass(frozen=True)
class Axis:
    """An axis, which runs from its first tick to its last."""

    title: str
    ticks: Sequence[float]
    format_tick: Callable[[float], str] = "{:.0%}".format
    transform: Callable[[float], float] = float
    """Distances along the axis are those between transformed values, such as logarithms."""

    def position(self, value: float) -> float:
        """Returns where a value lies, from 0 at the first tick to 1 at the last."""
        start = self.transform(self.ticks[0])
        end = self.transform(self.ticks[-1])
        return float((self.transform(value) - start) / (end - start))


@dataclass(frozen=True)
class Series:
    """Points that are drawn alike."""

    style: Literal["line", "guide", "dots", "mark", "cloud", "strays"]
    """A guide is a dashed line, dots have error bars, and a mark is an orange dot. A cloud is of
    small blue dots, and strays are small orange ones."""
    points: Sequence[Sequence[float]]
    """Each is x and y. In the style "dots", the low and the high end of y's interval follow."""
    legend: str = ""


@dataclass(frozen=True)
class Chart:
    """Holds all that is needed to draw a chart."""

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]


def share_axis(title: str, lowest: float = 0) -> Axis:
    """Returns an axis of shares that runs up to 100%, from a round share at or below `lowest`."""
    for step in _PERCENT_STEPS:
        start = max(0, 100 - MOST_AXIS_STEPS * step)
        if start <= 100 * lowest:
            break
    return Axis(title, [tick / 100 for tick in range(start, 101, step)])


def number_axis(title: str, values: Sequence[float], whole_numbers: bool = False) -> Axis:
    """Returns an axis with round ticks that encloses the values and zero."""
    locator = MaxNLocator(MOST_AXIS_STEPS, integer=whole_numbers)
    ticks = locator.tick_values(min(0, *values), max(0, *values) or 1)
    return Axis(title, [float(tick) for tick in ticks], tick_label)


def thinned_line(x: ArrayLike, y: ArrayLike, legend: str = "") -> Series:
    """Returns a line through at most `_MOST_POINTS` of the points, to keep the page small."""
    points = np.column_stack([x, y])
    kept_count = min(len(points), _MOST_POINTS)
    kept_rows = np.linspace(0, len(points) - 1, kept_count).round().astype(int)
    return Series("line", points[kept_rows].tolist(), legend)
