# TEMPORARY(tables): old names
from tf_records.tables.number_grammar import DAY, DURATION_PARTS, PARTS_IN_A_DAY

__all__ = ["DAY", "DURATION_PARTS", "PARTS_IN_A_DAY"]
