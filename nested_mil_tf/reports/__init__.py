"""Metrics, the audit and the comparison, and the pages that show them."""
