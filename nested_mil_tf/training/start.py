"""TEMPORARY(learners)."""

from nested_mil_tf.training.target_setup import resolve  # noqa: F401
