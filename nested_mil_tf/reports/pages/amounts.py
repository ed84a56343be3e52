"""The figures behind a report on amounts."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

from nested_mil_tf.calibration.amount_scale import AmountScale
from nested_mil_tf.calibration.statistics import mean_interval, wilson_interval
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.pages.charts import Axis, Chart, Series
from nested_mil_tf.reports.pages.numbers import brief
from nested_mil_tf.reports.results import measured_bags, right_bags
from nested_mil_tf.tasks.base import Metrics, Results

MOST_DOTS = 1000
_MOST_TICKS = 7
_MOST_BANDS, _LEAST_IN_BAND = 4, 15


@dataclass(frozen=True)
class AmountVerdict:
    error_interval: list[float] | None
    beats_median: bool


@dataclass(frozen=True)
class Band:
    """Cases with like values."""

    lowest: float
    highest: float
    bags: int
    median_error: float
    median_width: float
    coverage: float
    interval: list[float]


@dataclass(frozen=True)
class Miss:
    value: float
    low: float
    high: float
    true: float
    names = ("value",)
    """Of the evidence that bears on it."""


def amount_verdict(model: TargetModel, results: Results, metrics: Metrics) -> AmountVerdict:
    errors = measured_bags(model, results)
    of_median = np.abs(results.targets[:, 0] - metrics["median_baseline"]["value"])
    gain = mean_interval(of_median - errors, results.groups)
    return AmountVerdict(mean_interval(errors, results.groups), gain is not None and gain[0] > 0)


def bands(model: TargetModel, results: Results) -> list[Band]:
    """Of about equal size, from the lowest values to the highest."""
    value, low, high = results.given.T
    errors, inside = measured_bags(model, results), right_bags(model, results)
    count = min(max(len(value) // _LEAST_IN_BAND, 1), _MOST_BANDS)
    return [
        Band(
            float(value[rows[0]]),
            float(value[rows[-1]]),
            len(rows),
            float(np.median(errors[rows])),
            float(np.median((high - low)[rows])),
            float(inside[rows].mean()),
            wilson_interval(inside[rows], results.groups[rows]),
        )
        for rows in np.array_split(np.argsort(value, kind="stable"), count)
    ]


def miss(model: TargetModel, results: Results, row: int) -> Miss:
    value, low, high = results.given[row].tolist()
    return Miss(value, low, high, float(results.targets[row, 0]))


def predicted_against_true(model: TargetModel, results: Results) -> Chart:
    """An amount that is wilder than the model could give is drawn on the edge."""
    scale, inside = model.calibration.scale, right_bags(model, results)
    points = np.column_stack([results.targets[:, 0], results.given[:, 0]])
    usual = points.clip(*scale.amounts(np.array([scale.lowest, scale.highest])))
    ticks = _ticks(scale, float(usual.min()), float(usual.max()))
    drawn = np.random.default_rng(0).permutation(len(points)) < MOST_DOTS
    points = points.clip(ticks[0], ticks[-1])
    return Chart(
        "Predicted against true",
        Axis("True amount", ticks, brief, scale.scores),
        Axis("Predicted", ticks, brief, scale.scores),
        [
            Series("guide", [(ticks[0],) * 2, (ticks[-1],) * 2], "Exact"),
            Series("cloud", points[drawn & inside].tolist(), "Inside its interval"),
            Series("strays", points[drawn & ~inside].tolist(), "Outside"),
        ],
    )


def _ticks(scale: AmountScale, low: float, high: float) -> list[float]:
    """Round amounts, about evenly spaced on the scale, that enclose `low` and `high`."""
    if not scale.knee or low == high:
        return [float(tick) for tick in MaxNLocator(5).tick_values(low, high)]
    first = math.ceil(math.log10(scale.knee))
    last = math.ceil(math.log10(max(abs(low), abs(high), scale.knee)))
    for leads, stride in (((1, 2, 5), 1), ((1, 3), 1), *(((1,), n) for n in range(1, 40))):
        sizes = [lead * 10.0**at for at in range(first, last + stride, stride) for lead in leads]
        every = np.array([*(-size for size in reversed(sizes)), 0, *sizes])
        ticks = every[np.searchsorted(every, low, "right") - 1 : np.searchsorted(every, high) + 1]
        if len(ticks) <= _MOST_TICKS:
            break
    return ticks.tolist()
