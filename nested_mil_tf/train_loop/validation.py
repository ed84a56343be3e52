"""The figures by which epochs and trials are compared."""

import numpy as np

from nested_mil_tf.tasks.base import Figures, Task
from tf_records.records import Records, configuration_name

_MOST_CONFIGURATIONS = 16


def validation_figures(
    task: Task, records: Records, bags: np.ndarray, scores: np.ndarray
) -> Figures:
    if not np.isfinite(scores).all():
        return {"score": np.nan}
    return task.figures(scores, task.truth(records, bags), _by_configuration(records, bags))


def _by_configuration(records: Records, bags: np.ndarray) -> dict[str, np.ndarray]:
    present = records.counts[bags] > 0
    if present.shape[1] < 2:
        return {}
    complete = present.all(axis=1)
    subsets = {"_complete": complete} if complete.any() else {}
    configurations, kinds = np.unique(present, axis=0, return_inverse=True)
    for kind in np.argsort(-np.bincount(kinds), kind="stable")[:_MOST_CONFIGURATIONS]:
        name = configuration_name(records.description.sub_bags, configurations[kind])
        subsets[f"/{name}"] = kinds == kind
    return subsets
