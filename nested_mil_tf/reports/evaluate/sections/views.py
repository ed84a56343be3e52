"""The figures of views.html: results by configuration, the set of views that a case came with."""

from dataclasses import dataclass

import numpy as np

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.results import measured_bags
from nested_mil_tf.tasks.base import Results

_MOST_ROWS = 30


@dataclass(frozen=True)
class ConfigurationRow:
    """Holds the figures of the cases that have the views `present`, and lack those `missing`."""

    present: list[str]
    missing: list[str]
    rare_count: int
    """How many rare configurations share this row. It is 0 in the row of a single one."""
    bags: int
    measure: float
    """The task's main measure, such as the accuracy."""
    interval: list[float] | None
    unflagged_share: float


def configuration_rows(model: TargetModel, results: Results) -> list[ConfigurationRow]:
    """Returns a row a configuration, commonest first. If there are many, the rarest share the last.

    A model of one view has no rows.
    """
    views = np.array(model.schema.sub_bags, object)
    if len(views) < 2:
        return []
    measured = measured_bags(model, results)

    def row_for(is_in_row: np.ndarray, has_view: np.ndarray, rare_count: int) -> ConfigurationRow:
        return ConfigurationRow(
            present=views[has_view].tolist(),
            missing=views[~has_view].tolist(),
            rare_count=rare_count,
            bags=int(is_in_row.sum()),
            measure=float(measured[is_in_row].mean()),
            interval=model.task.measure_interval(measured[is_in_row], results.groups[is_in_row]),
            unflagged_share=float((~results.review[is_in_row]).mean()),
        )

    configurations, configuration_of_bag, counts = np.unique(
        results.present, axis=0, return_inverse=True, return_counts=True
    )
    commonest_first = np.argsort(-counts, kind="stable")
    rows = [
        row_for(configuration_of_bag == number, configurations[number], rare_count=0)
        for number in commonest_first[:_MOST_ROWS]
    ]
    rare = commonest_first[_MOST_ROWS:]
    if len(rare):
        # The shared row counts a view as present if any of its configurations has it.
        is_rare = np.isin(configuration_of_bag, rare)
        rows.append(row_for(is_rare, configurations[rare].max(axis=0), rare_count=len(rare)))
    return rows
