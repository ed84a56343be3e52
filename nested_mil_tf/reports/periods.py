"""Results by when the cases happened."""

import numpy as np

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.results import measured_bags
from nested_mil_tf.tasks.base import Metrics, Results

_MOST_PERIODS = 12


def by_period(model: TargetModel, results: Results, dates: np.ndarray) -> list[Metrics]:
    """By day, week, month or year, whichever is the shortest that gives few enough."""
    days = dates.astype("datetime64[D]")
    for periods in (days, mondays(days), *(days.astype(f"datetime64[{own}]") for own in "MY")):
        if len(np.unique(periods)) <= _MOST_PERIODS:
            break
    measured, rows = measured_bags(model, results), []
    for period in np.unique(periods[~np.isnat(periods)]):
        own = periods == period
        rows.append(
            {
                "period": str(period),
                "bags": int(own.sum()),
                "measure": float(measured[own].mean()),
                "interval": model.task.measure_interval(measured[own], results.groups[own]),
                "unflagged_share": float((~results.review[own]).mean()),
            }
        )
    return rows


def mondays(days: np.ndarray) -> np.ndarray:
    """NumPy's own weeks begin on Thursdays."""
    return (days + 3).astype("datetime64[W]").astype("datetime64[D]") - 3
