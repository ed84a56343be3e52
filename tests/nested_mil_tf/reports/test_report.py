"""TEMPORARY(reports)."""

from tests.nested_mil_tf.reports.read_page import text, words  # noqa: F401
