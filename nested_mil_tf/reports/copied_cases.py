"""TEMPORARY(reports)."""

from nested_mil_tf.reports.audit.copied_cases import conflicting_copies  # noqa: F401
