"""TEMPORARY(policy)."""

# ruff: noqa
from nested_mil_tf.tasks import TASKS as ANSWER_KINDS
from nested_mil_tf.tasks.base import Answer, Cells
from nested_mil_tf.tasks.base import Task as AnswerKind
