"""TEMPORARY(learners)."""

from nested_mil_tf.training.target_setup import assignment_for, starting_config  # noqa: F401
