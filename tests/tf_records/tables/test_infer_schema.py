"""Cells of input columns as people type them."""

import csv
import datetime
import io
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from tests.spellings import NO_DATES, NO_NUMBERS, NUMBERS, THE_24TH_OF_MARCH_2025
from tf_records.errors import InputError
from tf_records.schema import Column, Schema
from tf_records.sources import read_source
from tf_records.tables.cells import tidy_text
from tf_records.tables.column_kinds import infer_kind
from tf_records.tables.date_grammar import date_readings
from tf_records.tables.memory_table import MemoryTable
from tf_records.tables.number_grammar import number_readings
from tf_records.tables.parse_values import canonical_number, spelling_of


@pytest.fixture
def column(write, read):
    """Reads cells as the input column `x`: the source, and each case's cell."""

    def read_cells(cells, delimiter=",", **options):
        text = io.StringIO()
        rows = [(number, "1.jpg", "a", cell) for number, cell in enumerate(cells)]
        csv.writer(text, delimiter=delimiter).writerows([("bag_id", "path", "label", "x"), *rows])
        source = read(write("m.csv", text.getvalue()), input_columns=("x",), **options)
        return source, [bag.columns.get("x") for bag in source.bags]

    return read_cells


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("beds", ["1", "2", "2", "3"] * 9, "number"),
        ("built", ["1990", "1987", "2004"] * 9, "number"),
        ("rent", ["1200", "1500", "1999"] * 9, "number"),
        ("number of rooms", ["1", "2"], "number"),
        ("ZipCode", ["90210", "10001"], "category"),
        ("store_id", ["1", "2"], "category"),
        ("area", ["01234", "90210"], "category"),
        ("area", ["75011", "69003", "13008"] * 9, "category"),
        ("beds", ["1", "2", "3", "4+"] * 9, "category"),
        ("postcode", ["SW1A 1AA", "N1 9GU"], "category"),
        ("town", ["San Jose", *(f"Town{n}" for n in range(300))], "category"),
        ("state", ["very good indeed", "needs some work"] * 9, "category"),
        ("note", ["hit a post", "left door\nscratched", "hail"], "text"),
        ("sold", ["20240301", "20231130"], "date"),
        ("month", ["May", "June"], "category"),
        ("flat", [f"{n}{letter}" for n in range(9) for letter in "AB"], "category"),
        ("memory", ["128 GB", "256 GB", "1 TB"] * 9, "category"),
        ("note", ["ลูกค้าแจ้งว่าเมื่อวานตอนเย็นกระจกหน้าแตก"] * 9, "text"),
    ],
)
def test_kinds(name, cells, kind):
    assert infer_kind(name, cells) == kind


@pytest.mark.parametrize(
    ("cells", "delimiter", "meant", "decimal_comma"),
    [
        (["£1,250.00", "N/A", "-", "", "(3)"], ",", ["1250", None, None, None, "-3"], False),
        (["1,250", "950"], ",", ["1250", "950"], False),
        (["1.200", "3,5", "1,234"], ";", ["1200", "3.5", "1.2340"], True),
        (["1.200", "3.5"], ";", ["1.2", "3.5"], False),
        (["€1.200", "€950"], ";", ["1200", "950"], True),
    ],
)
def test_numbers(cells, delimiter, meant, decimal_comma, column):
    source, read = column(cells, delimiter)
    assert read == meant and not source.warnings
    assert source.schema.columns[0].decimal_comma is decimal_comma


def test_no_convention_can_misread_a_canonical_number():
    random = np.random.default_rng(0)
    for value in random.normal(size=300) * 10.0 ** random.integers(-6, 9, 300):
        rounded = round(value, int(random.integers(6)))
        assert list(set(number_readings(canonical_number(rounded)).values())) == [
            pytest.approx(rounded)
        ]


def test_a_stray_word_is_blank_and_is_told(column):
    source, read = column(["1", "2", "3", "lots"])
    assert read == ["1", "2", "3", None]
    assert "'lots'" in source.warnings[0] and "cell D5" in source.warnings[0]
    assert column(["1", "2", "3", "lots"], column_kinds=("X:category",))[1][3] == "lots"


def test_categories_stay_as_typed(column):
    assert column(["Yes", "NA", "None", "n/a"])[1] == ["Yes", "NA", "None", None]


def test_each_spelling_has_its_meaning():
    for column in (Column("x", "number", comma) for comma in (None, True, False)):
        meanings = {
            text: spelling_of("number", tidy_text(text)).meaning(column) for text in NUMBERS
        }
        assert meanings == {text: canonical_number(value) for text, value in NUMBERS.items()}
    for text in THE_24TH_OF_MARCH_2025:
        assert set(date_readings(text).values()) == {datetime.date(2025, 3, 24)}, text
    assert [text for text in NO_NUMBERS if spelling_of("number", text).readings] == []
    assert [text for text in NO_DATES if date_readings(text)] == []
    for text in ("Sept 2025", "2025-09", "9/2025", "2025年9月"):
        assert set(date_readings(text).values()) == {datetime.date(2025, 9, 1)}, text


def test_the_order_of_dates(column):
    source, read = column(["03/04/2025", "03/25/2025"])
    assert (read[0], source.schema.columns[0].day_first, source.warnings) == (
        "2025-03-04",
        False,
        (),
    )
    assert column(["03.04.2025"])[1] == ["2025-04-03"]
    assert column(["03/04/2025"], column_kinds=("x:date_mdy",))[1] == ["2025-03-04"]
    assert column(["2025-03-04"])[0].schema.columns[0].day_first is None


@pytest.mark.parametrize(
    ("cells", "delimiter", "told"),
    [
        (["03/04/2025"], ",", "may be 2025-03-04 or 2025-04-03.*x:date_mdy for the first"),
        (["03/04/2025", "13/04/2025", "04/13/2025"], ",", "has both ways"),
        (["1.250", "950"], ",", r"D2 \('x'\) is '1.250', which may be 1.25 or 1250"),
        (["1.250", "950"], ";", "x:number_comma for the second"),
        (["1,250", "950"], "\t", "may be 1250 or 1.25"),
        (["1.250", "1,5", "2.5"], ";", "has both ways"),
        (["604 kg", "1.2 t", "5 kg"], ",", "mixes the units 'kg' and 't'.*D2.*D3"),
        (["$5", "7", "€6"], ",", "mixes the units"),
    ],
)
def test_what_nothing_settles_is_refused(cells, delimiter, told, column):
    with pytest.raises(InputError, match=told):
        column(cells, delimiter)


@pytest.mark.parametrize(
    ("cells", "meant", "unit"),
    [
        (["604 kg", "21KG", "7"], ["604", "21", "7"], "kg"),
        (["CHF 514.50", "3.- CHF"], ["514.5", "3"], "chf"),
        (["5 €", "EUR 6"], ["5", "6"], "€"),
        (["1 year", "2 years"], ["1", "2"], "year"),
        (["80 m²", "95 m2"], ["80", "95"], "m2"),
        (["900", "800", "700", "1.2m"], ["900", "800", "700", None], ""),
    ],
)
def test_units(cells, meant, unit, column):
    source, read = column(cells)
    assert (read, source.schema.columns[0].unit, bool(source.warnings)) == (
        meant,
        unit,
        None in meant,
    )


AGES, DAYS = [str(20 + 5 * n) for n in range(9)], ["2025-03-01", "2024-01-31"]


@pytest.mark.parametrize(
    ("others", "cell", "is_placeholder"),
    [
        *((AGES, cell, True) for cell in ("-999", "-99.90", "-9999.00", "-1", "999", "999999")),
        ([*AGES, "-5"], "-999", True),
        ([*AGES, "-150"], "-99", False),
        (["0", "1", "2"], "-1", False),
        ([*AGES, "450"], "999", False),
        *((DAYS, cell, True) for cell in ("9999-12-31", "01.01.1753", "1/1/1900", "1970-01-01")),
        (["1962-05-14", "1988-02-01"], "1970-01-01", False),
    ],
)
def test_a_placeholder_is_named_and_blank_unless_it_is_kept(others, cell, is_placeholder, column):
    source, read = column([*others, cell])
    assert (read[-1] is None, bool(source.schema.columns[0].placeholders)) == (is_placeholder,) * 2
    assert any(cell in text and "--keep_placeholders=x" in text for text in source.warnings) == (
        is_placeholder
    )
    assert column([*others, cell], keep_placeholders=("x",))[1][-1]


def test_typed_values_are_not_read_as_text():
    values = [Decimal("1.250"), 1.25, np.float32(1.25), Fraction(5, 4), "1.250"]
    table = MemoryTable("t", ["bag_id", "x"], list(enumerate(values)))
    columns = (Column("x", "number", decimal_comma=True),)
    cells = [bag.columns["x"] for bag in read_source(table, schema=Schema(columns=columns)).bags]
    assert [spelling_of("number", cell).meaning(columns[0]) for cell in cells] == [
        *["1.25"] * 4,
        "1250",
    ]


def test_an_escaped_return_is_no_text(column, save_sheets, read):
    assert column(["dent_x000D_", "a_x000D_\nb"])[1] == ["dent", "a\r\nb"]
    rows = [["bag_id", "path", "label"], ["a_x000D_", "1.jpg", "dent_x0009_"]]
    [bag] = read(save_sheets(Cases=rows)).bags
    assert (bag.id, bag.targets[0]) == ("a", ("dent",))


def test_a_workbooks_dates_and_numbers(save_sheets, read):
    rows = [
        ["bag_id", "path", "label", "d", "n"],
        [1, "1.jpg", "a", datetime.date(2025, 3, 4), 1.234],
    ]
    [bag] = read(save_sheets(Cases=rows), input_columns=("d", "n")).bags
    assert bag.columns == {"d": "2025-03-04", "n": "1.2340"}
