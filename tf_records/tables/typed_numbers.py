# TEMPORARY(tables): old names
from tf_records.tables.number_grammar import (
    DIGITS_AND_UNIT,
    FLOAT,
    PLAIN_UNIT,
    UNIT,
    number_readings,
)

readings = number_readings
__all__ = ["DIGITS_AND_UNIT", "FLOAT", "PLAIN_UNIT", "UNIT", "readings"]
