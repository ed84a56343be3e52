"""A cell's meaning follows from its column alone."""

import pytest

from tf_records.schema import Column
from tf_records.tables.cells import Number
from tf_records.tables.parse_values import parse_cell

NUMBER = Column("x", "number")
CATEGORY = Column("x", "category")


@pytest.mark.parametrize(
    ("cell", "column", "text", "status"),
    [
        ("1.200", NUMBER, "", "ambiguous"),
        ("1.200", NUMBER.with_convention(True), "1200", "filled"),
        ("1.200", NUMBER.with_convention(False), "1.2", "filled"),
        (Number("1.234"), NUMBER.with_convention(True), "1.2340", "filled"),
        ("5 kg", NUMBER, "", "unreadable"),
        ("5 kg", Column("x", "number", unit="kg"), "5", "filled"),
        ("16%", Column("x", "number", counts_percent=True), "16", "filled"),
        ("-999.0", Column("x", "number", placeholders=["-999"]), "", "placeholder"),
        ("03/04/2025", Column("x", "date"), "", "ambiguous"),
        ("03/04/2025", Column("x", "date", day_first=True), "2025-04-03", "filled"),
        ("NA", NUMBER, "", "blank"),
        (" NA_x000D_", CATEGORY, "NA", "filled"),
        ("#DIV/0!", CATEGORY, "", "unreadable"),
        ("Yes", Column("x", "category", is_boolean=True), "1", "filled"),
        ("NA", Column("x", "category", is_boolean=True), "", "blank"),
    ],
)
def test_a_cell_means_what_its_column_says(cell, column, text, status):
    assert parse_cell(cell, column) == (text, status)
