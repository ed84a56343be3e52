"""Training curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nested_mil_tf.reports.pages.charts import Chart, Series, line, number_axis, share_axis

_NEXT_DOUBLING = 0.5


def phase_charts(phase: dict[str, Any], key: str, title: str, is_share: bool) -> list[Chart]:
    """The training loss, and the validation figure `key` if the phase had one."""
    epochs, name = phase["epochs"], phase["name"]
    if not epochs:
        return []
    numbers = range(1, len(epochs) + 1)
    x = number_axis("Epoch", numbers, whole=True)
    losses = [epoch["train/loss"] for epoch in epochs]
    charts = [
        Chart(f"{name}: training", x, number_axis("Loss", losses), [line(numbers, losses)]),
    ]
    if key in phase["validation"]:
        values = [epoch[f"validation/{key}"] for epoch in epochs]
        kept = (_kept_epoch(phase), phase["validation"][key])
        series = [line(numbers, values), Series("mark", [kept], "Weights kept")]
        drawn = [kept[1], *values]
        y = share_axis(title, min(drawn)) if is_share else number_axis(title, drawn)
        charts.append(Chart(f"{name}: validation", x, y, series))
    return charts


def _kept_epoch(phase: dict[str, Any]) -> int:
    """0 when no epoch improved on the weights that the phase began with."""
    scores = [epoch["validation/score"] for epoch in phase["epochs"]]
    kept = phase["validation"]["score"]
    return scores.index(kept) + 1 if kept in scores else 0


def labels_chart(
    curve: Sequence[Sequence[float]], title: str, is_share: bool
) -> tuple[Chart, float]:
    """With what twice the labels would likely change: less than the last doublings did."""
    counts, figures = np.array(curve).T
    trend = np.diff(figures)[-2:].mean() * _NEXT_DOUBLING
    change = min(max(trend, 0), (1 - figures[-1]) / 2) if is_share else min(trend, 0)
    ahead = [(counts[-1], figures[-1]), (2 * counts[-1], figures[-1] + change)]
    series = [line(counts, figures, "Measured"), Series("guide", ahead, "Likely")]
    y = share_axis(title, figures.min()) if is_share else number_axis(title, figures.tolist())
    x = number_axis("Labelled cases", [2 * counts[-1]], whole=True)
    return Chart("What labels bring", x, y, series), float(change)
