"""TEMPORARY(reports)."""

from nested_mil_tf.reports.metrics import by_period  # noqa: F401
