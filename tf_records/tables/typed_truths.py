# TEMPORARY(tables): old names
from tf_records.tables.truth_values import TRUTH_DIGITS

__all__ = ["TRUTH_DIGITS"]
