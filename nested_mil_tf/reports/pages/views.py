"""Results by which sub-bags a bag had."""

from dataclasses import dataclass

import numpy as np

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.results import measured_bags
from nested_mil_tf.tasks.base import Results

_MOST_ROWS = 30


@dataclass(frozen=True)
class ConfigurationRow:
    present: list[str]
    missing: list[str]
    pooled: int
    """How many rare configurations share this row; 0 in the row of a single one."""
    bags: int
    measure: float
    """The task's own."""
    interval: list[float] | None
    unflagged_share: float


def configurations(model: TargetModel, results: Results) -> list[ConfigurationRow]:
    """Commonest first, with the rarest together in a last row. Empty for one sub-bag."""
    names = np.array(model.schema.sub_bags, object)
    if len(names) < 2:
        return []
    measured = measured_bags(model, results)

    def row(bags: np.ndarray, present: np.ndarray, pooled: int = 0) -> ConfigurationRow:
        return ConfigurationRow(
            present=names[present].tolist(),
            missing=names[~present].tolist(),
            pooled=pooled,
            bags=int(bags.sum()),
            measure=float(measured[bags].mean()),
            interval=model.task.measure_interval(measured[bags], results.groups[bags]),
            unflagged_share=float((~results.review[bags]).mean()),
        )

    found, kinds, counts = np.unique(
        results.present, axis=0, return_inverse=True, return_counts=True
    )
    common, rare = np.split(np.argsort(-counts, kind="stable"), [_MOST_ROWS])
    rows = [row(kinds == kind, found[kind]) for kind in common]
    if len(rare):
        rows.append(row(np.isin(kinds, rare), found[rare].max(axis=0), len(rare)))
    return rows
