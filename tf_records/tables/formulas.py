# TEMPORARY(tables): old names
from tf_records.tables.cells import escape_formula

as_text = escape_formula
__all__ = ["as_text"]
