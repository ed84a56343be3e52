# TEMPORARY(tables): old names
from tf_records.tables.infer_schema import infer_convention
from tf_records.tables.parse_values import LARGEST_NUMBER, canonical_number, spelling_of

LARGEST = LARGEST_NUMBER
spelling = spelling_of
shown_convention = infer_convention
__all__ = ["LARGEST", "canonical_number", "shown_convention", "spelling"]
