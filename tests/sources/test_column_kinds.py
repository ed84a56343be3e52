"""Cells of input columns as people type them."""

import csv
import datetime
import io

import numpy as np
import pytest

from tf_records.bag import Column
from tf_records.sources.column_kinds import infer_kind
from tf_records.sources.conventions import canonical_number
from tf_records.sources.typed_dates import date_readings
from tf_records.sources.typed_numbers import readings


@pytest.fixture
def column(write, read):
    """Reads cells as the input column `x`: the source, and each case's cell."""

    def read_cells(cells, delimiter=",", **options):
        text = io.StringIO()
        rows = [(at, "1.jpg", "a", cell) for at, cell in enumerate(cells)]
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
    ],
)
def test_kinds(name, cells, kind):
    assert infer_kind(name, cells) == kind


@pytest.mark.parametrize(
    ("cells", "delimiter", "meant", "decimal_comma"),
    [
        (["£1,250.00", "N/A", "-", "", "(3)"], ",", ["1250", None, None, None, "-3"], False),
        (["1,250", "950", "12%"], ",", ["1250", "950", "0.12"], False),
        (["1.200", "3,5", "1,234"], ";", ["1200", "3.5", "1.2340"], True),
        (["1.200", "3.5"], ";", ["1.2", "3.5"], False),
        (["€1.200", "€950"], ";", ["1200", "950"], True),
    ],
)
def test_numbers(cells, delimiter, meant, decimal_comma, column):
    source, read = column(cells, delimiter)
    assert read == meant and not source.warnings
    assert source.columns == (Column("x", "number", decimal_comma),)


def test_no_convention_can_misread_a_canonical_number():
    random = np.random.default_rng(0)
    for value in random.normal(size=300) * 10.0 ** random.integers(-6, 9, 300):
        rounded = round(value, int(random.integers(6)))
        assert list(set(readings(canonical_number(rounded)).values())) == [pytest.approx(rounded)]


def test_a_stray_word_is_blank_and_is_told(column):
    source, read = column(["1", "2", "3", "lots"])
    assert read == ["1", "2", "3", None]
    assert "'lots'" in source.warnings[0] and "cell D5" in source.warnings[0]
    assert column(["1", "2", "3", "lots"], column_kinds=("X:category",))[1][3] == "lots"


def test_categories_stay_as_typed(column):
    assert column(["Yes", "NA", "None", "n/a"])[1] == ["Yes", "NA", "None", None]


@pytest.mark.parametrize(
    "text",
    [
        *("2025-03-24", "2025/3/24", "2025-03-24T10:00:00Z", "24/03/2025 10:15", "3/24/25"),
        *("24.3.2025", "24-Mar-25", "March 24th, 2025", "Mon, 24 March 2025", "24. März 2025"),
    ],
)
def test_dates(text):
    assert set(date_readings(text).values()) == {datetime.date(2025, 3, 24)}


def test_the_order_of_dates(column):
    source, read = column(["03/04/2025", "03/25/2025"])
    assert read[0] == "2025-03-04" and not source.columns[0].day_first and not source.warnings
    source, read = column(["03/04/2025"])
    assert read == ["2025-04-03"] and "--column_kinds=x:date_mdy" in source.warnings[0]
    source, read = column(["03/04/2025"], column_kinds=("x:date_mdy",))
    assert read == ["2025-03-04"] and not source.warnings


def test_a_workbooks_dates_and_numbers(save_sheets, read):
    rows = [
        ["bag_id", "path", "label", "d", "n"],
        [1, "1.jpg", "a", datetime.date(2025, 3, 4), 1.234],
    ]
    [bag] = read(save_sheets(Cases=rows), input_columns=("d", "n")).bags
    assert bag.columns == {"d": "2025-03-04", "n": "1.2340"}
