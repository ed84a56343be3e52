"""The figures by which epochs and candidates are compared."""

import numpy as np

from nested_mil_tf.tasks.base import Figures, Task
from tf_records.records import Records, configuration_name

_MOST_CONFIGURATIONS = 16


def validation_figures(
    task: Task, records: Records, bags: np.ndarray, scores: np.ndarray
) -> Figures:
    """Returns the task's figures for the bags' scores [bags, outputs], also by configuration.

    A higher "score" is better. It is NaN, and the only figure, if the network has diverged.
    """
    if not np.isfinite(scores).all():
        return {"score": np.nan}
    subsets = _configuration_subsets(records, bags)
    return task.figures(scores, task.truth(records, bags), subsets)


def _configuration_subsets(records: Records, bags: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the subsets of the bags that get figures of their own, each as a mask over `bags`.

    A key is the suffix of those figures' names: "_complete" for the bags with every view, and "/"
    and a configuration's name for each of the commonest. With a single view there are none.
    """
    present = records.counts[bags] > 0
    if present.shape[1] < 2:
        return {}
    subsets = {}
    is_complete = present.all(axis=1)
    if is_complete.any():
        subsets["_complete"] = is_complete
    configurations, number_by_bag = np.unique(present, axis=0, return_inverse=True)
    commonest_first = np.argsort(-np.bincount(number_by_bag), kind="stable")
    for number in commonest_first[:_MOST_CONFIGURATIONS]:
        name = configuration_name(records.schema.sub_bags, configurations[number])
        subsets[f"/{name}"] = number_by_bag == number
    return subsets
