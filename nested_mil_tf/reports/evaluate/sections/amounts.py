"""The figures of amount_verdict.html and amount_errors.html."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

from nested_mil_tf.calibration.amount_scale import AmountScale
from nested_mil_tf.calibration.statistics import mean_interval, wilson_interval
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.pages.charts import MOST_AXIS_STEPS, Axis, Chart, Series
from nested_mil_tf.reports.pages.numbers import tick_label
from nested_mil_tf.reports.results import measured_bags, right_bags
from nested_mil_tf.tasks.base import Metrics, Results

MOST_DOTS = 1000
_MOST_BANDS = 4
_LEAST_IN_BAND = 15
_MOST_LOG_TICKS = 7
# The ways to place ticks on a logarithmic axis, the densest first. Each gives the ticks' leading
# digits, and the number of powers of ten after which they repeat.
_LOG_TICK_PATTERNS = [((1, 2, 5), 1), ((1, 3), 1)] + [((1,), stride) for stride in range(1, 40)]


@dataclass(frozen=True)
class AmountVerdict:
    """Says how sure the mean error is, and whether the model beats a constant answer."""

    error_interval: list[float] | None
    """The 95% interval of the mean absolute error, if the cases allow one."""
    beats_median: bool
    """Whether it errs less than the training median does, by more than chance explains."""


@dataclass(frozen=True)
class Band:
    """Holds the figures of the cases whose predicted values lie from `lowest` to `highest`."""

    lowest: float
    highest: float
    bags: int
    median_error: float
    median_width: float
    coverage: float
    """The share of the true amounts that lie inside their predicted interval."""
    coverage_interval: list[float]


def amount_verdict(model: TargetModel, results: Results, metrics: Metrics) -> AmountVerdict:
    """Compares the model's errors, case by case, with those of always giving the median."""
    errors = measured_bags(model, results)
    baseline_errors = np.abs(results.targets[:, 0] - metrics["median_baseline"]["value"])
    gain_interval = mean_interval(baseline_errors - errors, results.groups)
    return AmountVerdict(
        error_interval=mean_interval(errors, results.groups),
        beats_median=gain_interval is not None and gain_interval[0] > 0,
    )


def value_bands(model: TargetModel, results: Results) -> list[Band]:
    """Returns a few bands with about equally many cases, from the lowest values to the highest."""
    values, lows, highs = results.given.T
    widths = highs - lows
    errors = measured_bags(model, results)
    is_inside = right_bags(model, results)
    band_count = min(max(len(values) // _LEAST_IN_BAND, 1), _MOST_BANDS)
    return [
        Band(
            lowest=float(values[rows[0]]),
            highest=float(values[rows[-1]]),
            bags=len(rows),
            median_error=float(np.median(errors[rows])),
            median_width=float(np.median(widths[rows])),
            coverage=float(is_inside[rows].mean()),
            coverage_interval=wilson_interval(is_inside[rows], results.groups[rows]),
        )
        for rows in np.array_split(np.argsort(values, kind="stable"), band_count)
    ]


def predicted_against_true(model: TargetModel, results: Results) -> Chart:
    """Returns a scatter plot of at most `MOST_DOTS` cases, on the scale that the model learns on.

    An amount that is more extreme than the model could give is drawn on the edge.
    """
    scale = model.calibration.scale
    points = np.column_stack([results.targets[:, 0], results.given[:, 0]])
    lowest_answer, highest_answer = scale.amounts(np.array([scale.lowest, scale.highest]))
    in_range = points.clip(lowest_answer, highest_answer)
    ticks = _ticks(scale, float(in_range.min()), float(in_range.max()))
    start = ticks[0]
    end = ticks[-1]
    points = points.clip(start, end)
    # A fixed random sample of at most `MOST_DOTS` cases.
    is_drawn = np.random.default_rng(0).permutation(len(points)) < MOST_DOTS
    is_inside = right_bags(model, results)
    return Chart(
        "Predicted against true",
        Axis("True amount", ticks, tick_label, scale.scores),
        Axis("Predicted", ticks, tick_label, scale.scores),
        [
            Series("guide", [(start, start), (end, end)], "Exact"),
            Series("cloud", points[is_drawn & is_inside].tolist(), "Inside its interval"),
            Series("strays", points[is_drawn & ~is_inside].tolist(), "Outside"),
        ],
    )


def _ticks(scale: AmountScale, low: float, high: float) -> list[float]:
    """Returns round amounts, about evenly spaced on the scale, that enclose `low` and `high`.

    A scale is linear for amounts smaller than its `knee`, and logarithmic for larger ones, on both
    sides of zero. Without a knee it is linear throughout.
    """
    if not scale.knee or low == high:
        return [float(tick) for tick in MaxNLocator(MOST_AXIS_STEPS).tick_values(low, high)]
    first_power = math.ceil(math.log10(scale.knee))
    last_power = math.ceil(math.log10(max(abs(low), abs(high), scale.knee)))
    for digits, stride in _LOG_TICK_PATTERNS:
        powers = range(first_power, last_power + stride, stride)
        positive = [digit * 10.0**power for power in powers for digit in digits]
        negative = [-tick for tick in reversed(positive)]
        candidates = np.array([*negative, 0, *positive])
        last_below = np.searchsorted(candidates, low, "right") - 1
        first_above = np.searchsorted(candidates, high)
        ticks = candidates[last_below : first_above + 1]
        if len(ticks) <= _MOST_LOG_TICKS:
            break
    return ticks.tolist()
