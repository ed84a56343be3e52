"""TEMPORARY(learners)."""

from nested_mil_tf.calibration.out_of_fold import move_to_served  # noqa: F401
