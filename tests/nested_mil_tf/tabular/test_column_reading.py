"""The graph reads a number or a date as the source readers do."""

import math
import random
from datetime import date, timedelta

import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.tabular.typed_cells import typed_dates, typed_numbers
from tests import spellings
from tf_records.bag import Column
from tf_records.tables.conventions import spelling

EPOCH = date(1970, 1, 1)
NUMBERS = [
    Column("n", "number", own, unit=u) for own in (None, True, False) for u in ("", "kg", "€")
] + [Column("n", "number", unit="day"), Column("n", "number", counts_percent=True)]
DATES = [Column("d", "date", day_first=own) for own in (None, True, False)]


def in_days(text):
    return (date.fromisoformat(text) - EPOCH).days


@pytest.mark.parametrize(
    ("read", "columns", "value_of"),
    [(typed_numbers, NUMBERS, float), (typed_dates, DATES, in_days)],
)
def test_the_graph_and_the_readers_agree_on_any_text(read, columns, value_of):
    texts = [*spellings.EVERY, *spellings.mistyped(8000)]
    meanings = [[spelling(own.kind, text).meaning(own) for own in columns] for text in texts]
    expected = np.array([[value_of(own) if own else math.nan for own in row] for row in meanings])
    values = read(tf.constant([[text] * len(columns) for text in texts]), columns).numpy()
    agree = np.isclose(values, expected, rtol=1e-12, atol=0, equal_nan=True).all(axis=1)
    assert np.isfinite(expected[:, 0]).sum() > 500
    assert [texts[at] for at in np.flatnonzero(~agree)] == []
    # What `records` stores means the same in every column.
    stored = [[row[0]] * len(columns) for row in meanings]
    again = read(tf.constant(stored), columns).numpy()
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
    np.testing.assert_array_equal(typed_dates(tf.constant(texts), columns), expected)
