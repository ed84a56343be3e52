"""What a model answers, with a file for each kind of answer. Importing it needs no TensorFlow."""

from nested_mil_tf.tasks.amount import Amount
from nested_mil_tf.tasks.base import Task
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.tasks.ordered import Ordered
from nested_mil_tf.tasks.several_labels import SeveralLabels

TASKS: dict[str, type[Task]] = {
    "one_label": OneLabel,
    "several_labels": SeveralLabels,
    "ordered": Ordered,
    "amount": Amount,
}
"""Every task, by the name in `TargetSpec.task`. `TASKS[name](classes)` can word any answer."""

__all__ = ["TASKS", "Task"]
