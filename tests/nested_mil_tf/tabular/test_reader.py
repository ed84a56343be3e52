"""A SavedModel's graph reads cells as Python does."""

import random
from datetime import date, timedelta

import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.tabular.date import Date
from nested_mil_tf.tabular.encoder import ColumnEncoder
from nested_mil_tf.tabular.reader import CODINGS, CellReader
from tests import spellings
from tf_records.schema import Column
from tf_records.tables.parse_values import parse_cell

EPOCH = date(1970, 1, 1)
CONVENTIONS = (None, True, False)
NUMBERS = [
    *(Column("n", "number", comma, unit=unit) for comma in CONVENTIONS for unit in ("", "kg", "€")),
    Column("n", "number", unit="day"),
    Column("n", "number", counts_percent=True),
]
DATES = [Column("d", "date", day_first=day_first) for day_first in CONVENTIONS]
WORDS = [
    *(
        "Straße  kaputt!",
        "ÉTÉ 007",
        "007",
        "7.0",
        "壊れた窓 ok",
        "กระจกแตก",
        "Tiếng Việt",
        "x" * 40,
    ),
    *("", " N/A ", "none", "#DIV/0!", "Ja", "FALSE", "a_x000D_", "31.12.9999", "y" * 300),
]


def test_every_kind_of_column_gives_the_same_numbers_in_python_and_in_a_graph():
    columns = [
        *(Column(kind, kind) for kind in CODINGS),
        Column("n", "number", placeholders=("7",)),
        Column("d", "date", placeholders=("9999-12-31",)),
        Column("n", "number", is_boolean=True),
        Column("c", "category", is_boolean=True),
    ]
    texts = [*WORDS, *spellings.EVERY, *spellings.mistyped(300)]
    cells = np.array([[text] * len(columns) for text in texts], object)
    encoder = ColumnEncoder.fitted(columns, np.tile(cells[:60], (5, 1)))
    in_python, in_graph = encoder.read(cells), encoder.reader.read_in_graph(tf.constant(cells))
    for numbers, graph_numbers in zip(in_python.numbers, in_graph.numbers, strict=True):
        assert graph_numbers.dtype == numbers.dtype and len(np.unique(numbers)) > 1
        np.testing.assert_allclose(graph_numbers, numbers, rtol=1e-12)
    np.testing.assert_array_equal(in_graph.blank, in_python.blank)
    np.testing.assert_array_equal(in_graph.unreadable, in_python.unreadable)


@pytest.mark.parametrize("columns", [NUMBERS, DATES], ids=["numbers", "dates"])
def test_python_and_the_graph_parse_any_text_alike(columns):
    reader = CellReader(columns, [[]] * len(columns))

    def in_every_column(texts):
        return np.array([[text] * len(columns) for text in texts], object)

    texts = [*spellings.EVERY, *spellings.mistyped(8000)]
    expected = np.column_stack(reader.read(in_every_column(texts)).numbers)
    values = np.column_stack(reader.read_in_graph(tf.constant(in_every_column(texts))).numbers)
    agree = np.isclose(values, expected, rtol=1e-12, atol=0, equal_nan=True).all(axis=1)
    assert np.isfinite(expected[:, 0]).sum() > 500
    assert [texts[row] for row in np.flatnonzero(~agree)] == []
    # What `records` stores means the same in every column.
    stored = [parse_cell(text, columns[0]).text for text in texts]
    again = np.column_stack(reader.read_in_graph(tf.constant(in_every_column(stored))).numbers)
    np.testing.assert_allclose(again, expected[:, :1].repeat(len(columns), axis=1), rtol=1e-12)


@pytest.mark.parametrize("day_first", [True, False])
def test_dates_in_every_form_equal_the_calendar(day_first):
    rng = random.Random(0)
    days = [EPOCH + timedelta(rng.randrange(-300, 36000)) for _ in range(150)]
    forms = ["%Y-%m-%d", "%Y-%m-%dT23:15:00+02:00", "%Y/%m/%d 9:05", "%Y%m%d", " %d %B %Y "]
    forms += ["%d-%b-%y", "%b. %d, %Y at 5 PM", "%A, %dth of %B %Y", "%d%b%Y"]
    forms += ["%d/%m/%Y", "%d.%m.%y 10:00"] if day_first else ["%m/%d/%Y", "%m-%d-%y 1:00 am"]
    texts = [[day.strftime(form) for form in forms] for day in days]
    columns = [Column("d", "date", day_first=day_first)] * len(forms)
    expected = [[(day - EPOCH).days] * len(forms) for day in days]
    np.testing.assert_array_equal(Date.parse_in_graph(tf.constant(texts), columns), expected)
