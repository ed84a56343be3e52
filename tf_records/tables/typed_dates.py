# TEMPORARY(tables): old names
from tf_records.tables.date_grammar import DATE_PARTS, WITH_POINTS, YEAR_MONTH_DAY

__all__ = ["DATE_PARTS", "WITH_POINTS", "YEAR_MONTH_DAY"]
