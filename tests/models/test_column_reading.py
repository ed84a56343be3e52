import math
import random
from datetime import date, timedelta

import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.inputs.columns.typed_dates import typed_dates
from nested_mil_tf.inputs.columns.typed_numbers import typed_numbers
from tf_records.sources.typed_numbers import is_float, readings

EPOCH = date(1970, 1, 1)


def test_numbers_as_people_type_them():
    typed = {"£1,250.00": 1250, "1 250,5": 1250.5, "1'250": 1250, "(300)": -300, "\u22124": -4}
    typed |= {
        "12%": 0.12,
        "1e3": 1000,
        " 7 ": 7,
        "1_000": 1000,
        "12,34,567": 1234567,
        "1" + "0" * 40: 1e40,
    }
    typed |= dict.fromkeys(["", "n/a", "inf", "1e999", "1,2,3", "3 beds"], math.nan)
    for decimal_comma in (False, True):
        values = typed_numbers(tf.constant(list(typed)), decimal_comma)
        np.testing.assert_array_equal(values, list(typed.values()))
    ambiguous = typed_numbers(tf.constant([["1.200"] * 2, ["1,200"] * 2]), [False, True])
    assert ambiguous.numpy().tolist() == [[1.2, 1200], [1200, 1.2]]


def by_the_reader(text, mark):
    values = readings(text) or ({mark: float(text)} if is_float(text) else {})
    value = values.get(mark, next(iter(values.values()), math.nan))
    return value if math.isfinite(value) else math.nan


@pytest.mark.parametrize("mark", ".,")
def test_numbers_equal_the_source_readers(mark):
    rng = random.Random(0)
    common = ["1", "0", "25", "200", "000", "375", ".", ",", " ", "'"]
    rare = [*"-+()%$€£eEx\t\n\xa0\u202f\u2028\u2212\u2013\u2019\uff15\uff0c\uffe5²½", "US$", "e-2"]
    weights = [12] * len(common) + [1] * len(rare)
    texts = [
        "".join(rng.choices(common + rare, weights, k=rng.randint(1, 7))) for _ in range(20000)
    ]
    texts += [f"({text})" for text in texts[:2000]]
    expected = np.array([by_the_reader(text, mark) for text in texts])
    values = typed_numbers(tf.constant(texts), mark == ",").numpy()
    differs = (values != expected) & ~(np.isnan(values) & np.isnan(expected))
    assert np.isfinite(expected).sum() > 5000
    assert [texts[at] for at in np.flatnonzero(differs)] == []


@pytest.mark.parametrize("day_first", [True, False])
def test_dates_in_every_form_equal_the_calendar(day_first):
    rng = random.Random(0)
    days = [EPOCH + timedelta(rng.randrange(-300, 36000)) for _ in range(150)]
    forms = ["%Y-%m-%d", "%Y-%m-%dT23:15:00+02:00", "%Y/%m/%d 9:05", "%Y%m%d", " %d %B %Y "]
    forms += ["%d-%b-%y", "%b. %d, %Y at 5 PM", "%A, %dth of %B %Y", "%d%b%Y"]
    forms += ["%d/%m/%Y", "%d.%m.%y 10:00"] if day_first else ["%m/%d/%Y", "%m-%d-%y 1:00 am"]
    texts = [[day.strftime(form) for form in forms] for day in days]
    expected = [[(day - EPOCH).days] * len(forms) for day in days]
    np.testing.assert_array_equal(typed_dates(tf.constant(texts), day_first), expected)


def test_a_cell_settles_its_own_order_and_impossible_dates_are_unreadable():
    typed = dict.fromkeys(["13/4/2025", "4/13/2025"], date(2025, 4, 13))
    typed |= dict.fromkeys(["Sept 2025", "2025-09", "9/2025"], date(2025, 9, 1))
    typed |= {"29 Feb 2000": date(2000, 2, 29)}
    impossible = ["", "soon", "29 Feb 1900", "31/4/2025", "13/13/2025", "2025-13-01", "0001-01-01"]
    expected = [(day - EPOCH).days for day in typed.values()] + [math.nan] * len(impossible)
    for day_first in (True, False):
        values = typed_dates(tf.constant([*typed, *impossible]), day_first)
        np.testing.assert_array_equal(values, expected)
