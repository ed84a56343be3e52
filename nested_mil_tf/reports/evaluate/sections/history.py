"""The charts of history.html: the training curves, and what more labels would bring."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nested_mil_tf.reports.pages.charts import (
    Chart,
    Series,
    number_axis,
    share_axis,
    thinned_line,
)

# Doubling the labels again is taken to bring this share of what the last doublings brought.
_DIMINISHING_RETURN = 0.5


class LearningCurve(NamedTuple):
    """Shows a figure against the number of labelled cases."""

    chart: Chart
    likely_change: float
    """What twice the labels would likely add to the figure. It is negative for an error."""


def phase_charts(phase: dict[str, Any], figure: str, title: str, is_share: bool) -> list[Chart]:
    """Returns charts of a phase's training loss and, if it was measured, of a validation figure.

    Args:
        phase: one of the "phases" in training.json.
        figure: the name of the validation figure, which its axis calls `title`.
        is_share: whether that figure lies between 0 and 1.
    """
    epochs = phase["epochs"]
    if not epochs:
        return []
    epoch_numbers = range(1, len(epochs) + 1)
    x_axis = number_axis("Epoch", epoch_numbers, whole_numbers=True)
    losses = [epoch["train/loss"] for epoch in epochs]
    loss_line = thinned_line(epoch_numbers, losses)
    charts = [Chart(f"{phase['name']}: training", x_axis, number_axis("Loss", losses), [loss_line])]
    if figure in phase["validation"]:
        values = [epoch[f"validation/{figure}"] for epoch in epochs]
        kept_value = phase["validation"][figure]
        series = [
            thinned_line(epoch_numbers, values),
            Series("mark", [(_kept_epoch(phase), kept_value)], "Weights kept"),
        ]
        drawn = [kept_value, *values]
        y_axis = share_axis(title, min(drawn)) if is_share else number_axis(title, drawn)
        charts.append(Chart(f"{phase['name']}: validation", x_axis, y_axis, series))
    return charts


def _kept_epoch(phase: dict[str, Any]) -> int:
    """Returns the epoch, from 1, whose weights were kept, or 0 if none improved on the start."""
    scores = [epoch["validation/score"] for epoch in phase["epochs"]]
    kept_score = phase["validation"]["score"]
    return scores.index(kept_score) + 1 if kept_score in scores else 0


def learning_curve(points: Sequence[Sequence[float]], title: str, is_share: bool) -> LearningCurve:
    """Draws the measured curve, and extends it to twice the labels.

    Args:
        points: pairs of a number of labelled cases and a figure. The number doubles each time.
        is_share: whether the figure is a share that should rise, and not an error.
    """
    counts, figures = np.array(points).T
    last_two_changes = np.diff(figures)[-2:]
    trend = last_two_changes.mean() * _DIMINISHING_RETURN
    # More labels are never expected to harm. A share is expected to rise at most halfway to 1.
    if is_share:
        change = min(max(trend, 0), (1 - figures[-1]) / 2)
        y_axis = share_axis(title, figures.min())
    else:
        change = min(trend, 0)
        y_axis = number_axis(title, figures.tolist())
    forecast = [(counts[-1], figures[-1]), (2 * counts[-1], figures[-1] + change)]
    series = [thinned_line(counts, figures, "Measured"), Series("guide", forecast, "Likely")]
    x_axis = number_axis("Labelled cases", [2 * counts[-1]], whole_numbers=True)
    return LearningCurve(Chart("What labels bring", x_axis, y_axis, series), float(change))
