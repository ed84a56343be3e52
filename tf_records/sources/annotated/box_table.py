"""TEMPORARY(readers): reader.py still imports this."""

from tf_records.sources.annotated.region_tables import with_boxes as with_boxes
