"""What notebooks and Parquet files hold: typed cells, and photos in every form."""

import io
from datetime import time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image

from tests import spellings
from tests.tf_records.photos.samples import encode, pixels_of
from tf_records.errors import InputError
from tf_records.schema import Column, Schema
from tf_records.sources import SourceOptions, read_source
from tf_records.tables.memory_table import as_table_source
from tf_records.tables.parse_values import spelling_of

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 10, 3), np.uint8)
PNG = encode(Image.fromarray(PIXELS), "PNG")


def cases(**columns):
    return {"bag_id": ["a", "b", "c"], "path": ["a.jpg"] * 3, "label": [0, 1, 0], **columns}


def learnt(table):
    source = read_source(as_table_source(table), SourceOptions(input_columns=("x",)))
    return source.schema.columns[0], [bag.columns.get("x") for bag in source.bags]


def sent(table, column):
    source = read_source(as_table_source(table), schema=Schema(columns=(column,)))
    return [bag.columns.get("x") for bag in source.bags]


def photos_in(table):
    bags = read_source(as_table_source(table), schema=Schema()).bags
    return [photo.content for photo in bags[0].photos]


@pytest.mark.parametrize(("text", "hours"), spellings.DURATIONS_IN_HOURS.items())
def test_a_duration_is_a_number_of_days(text, hours):
    meaning = spelling_of("number", text).meaning(Column("x", "number", unit="day"))
    assert float(meaning) == pytest.approx(hours / 24)
    assert not spelling_of("number", text).meaning(Column("x", "number"))


@pytest.mark.parametrize("text", spellings.NO_DURATIONS)
def test_other_text_with_a_colon_is_no_duration(text):
    assert not spelling_of("number", text).readings


def test_clocks_that_may_be_minutes_or_hours_are_no_numbers():
    assert learnt(pd.DataFrame(cases(x=["45:10", "1:02:03", "3:20"])))[0].kind == "category"


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (pd.to_timedelta(["36h", None, "-6h"]), "number", ["1.5", None, "-0.25"]),
        (pd.to_timedelta(["1D", None, "3D"]), "number", ["1", None, "3"]),
        ([time(6), None, time(18)], "number", ["0.25", None, "0.75"]),
        ([Decimal("1.50"), None, Decimal("2")], "number", ["1.5", None, "2"]),
        (np.array([0.1, np.nan, 2], np.float32), "number", ["0.1", None, "2"]),
        (pd.array([7, None, 9], "Int64"), "number", ["7", None, "9"]),
        (pd.array([0.1, None, 9], "Float32"), "number", ["0.1", None, "9"]),
        (pd.array([7, None, 9], "int64[pyarrow]"), "number", ["7", None, "9"]),
        (pd.Categorical(["red", None, "tan"]), "category", ["red", None, "tan"]),
        (pd.arrays.IntervalArray.from_tuples([(0.0, 1.5), None, (1.5, 3.0)]), None, None),
        (pd.PeriodIndex(["2025-03", None, "2025-04"], freq="M"), "date", None),
        (pd.to_datetime(["2025-03-04 23:30", None, "2025-04-05 00:10"], utc=True), "date", None),
    ],
)
def test_a_typed_column_is_the_same_in_a_frame_in_parquet_and_in_csv(
    cells, kind, expected, tmp_path
):
    frame = pd.DataFrame(cases(x=cells))
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    column, stored = learnt(frame)
    assert kind in (None, column.kind)
    assert stored == (expected or stored) and stored[0] and stored[1] is None
    for table in (frame, tmp_path / "t.parquet", tmp_path / "t.csv"):
        assert learnt(table)[1] == stored
        texts = sent(table, column)
        if kind in ("number", "date"):
            texts = [text and spelling_of(kind, text).meaning(column) for text in texts]
        assert texts == stored


def test_durations_in_workbooks_polars_and_arrow(save_sheets):
    columns = cases(x=[timedelta(hours=36), time(6), timedelta(days=40)])
    book = save_sheets(cases=[list(columns), *zip(*columns.values(), strict=True)])
    columns["x"][1] = timedelta(hours=6)
    for table in (book, pl.DataFrame(columns), pa.table(columns)):
        column, stored = learnt(table)
        assert (column.kind, column.unit, stored) == ("number", "day", ["1.5", "0.25", "40"])


@pytest.mark.parametrize(
    ("cells", "is_boolean"),
    [
        ([True, False, None], True),
        (["1.0", "0.0", "1"], True),
        (["TRUE", "0", "NA"], True),
        (["Y", "N", "Y"], True),
        (["T", "N", "F"], False),
        (["0", "1", "2"], False),
    ],
)
def test_a_column_of_true_and_false_is_known_as_one(cells, is_boolean):
    assert learnt(pd.DataFrame(cases(x=cells)))[0].is_boolean == is_boolean


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["47", "16%", "80"], ["47", "16", "80"]),
        (["0.47", "16%", "0.8"], ["0.47", "0.16", "0.8"]),
        (["1.5", "160%", "2"], ["1.5", "1.6", "2"]),
    ],
)
def test_a_percentage_takes_the_scale_of_the_bare_numbers(cells, expected):
    assert learnt(pd.DataFrame(cases(x=cells)))[1] == expected


def test_a_workbooks_percentage_takes_the_models_scale(save_sheets):
    shares = {"bag_id": range(9), "path": "a.jpg", "label": 1, "x": range(10, 100, 10)}
    column, _ = learnt(pd.DataFrame(shares))
    rows = [["bag_id", "path", "x"], ["a", "a.jpg", 0.5]]
    book = save_sheets(lambda sheet: setattr(sheet["C2"], "number_format", "0%"), cases=rows)
    assert sent(book, column) == ["50"]


def test_a_category_that_pandas_reads_as_nan_comes_back():
    text = pd.DataFrame(cases(x=["None", "Tow", "Roof"])).to_csv(index=False)
    column, stored = learnt(pd.read_csv(io.StringIO(text), keep_default_na=False))
    assert sent(pd.read_csv(io.StringIO(text)), column) == stored == ["None", "Tow", "Roof"]
    assert sent(pd.DataFrame(cases(x=["", "Tow", "Tow"])), column)[0] is None
    with_blanks, _ = learnt(pd.DataFrame(cases(x=["None", "Tow", ""])))
    assert sent(pd.read_csv(io.StringIO(text)), with_blanks)[0] is None


def in_an_object_array(*items):
    array = np.empty(len(items), object)
    array[:] = items
    return array


@pytest.mark.parametrize(
    ("cell", "count"),
    [
        (PIXELS, 1),
        (PIXELS.transpose(2, 0, 1), 1),
        (PIXELS / np.float32(255), 1),
        (PIXELS.astype(float), 1),
        (PIXELS.astype(np.uint16) << 4, 1),
        (PIXELS.tolist(), 1),
        (np.stack([PIXELS] * 2), 2),
        ([PIXELS, Image.fromarray(PIXELS), PNG], 3),
        (in_an_object_array(PNG, PNG), 2),
        ({"bytes": PNG, "path": "gone.png"}, 1),
        ([{"bytes": PNG, "path": None}] * 2, 2),
    ],
)
def test_a_frames_cell_may_hold_photos_in_any_form(cell, count):
    contents = photos_in(pd.DataFrame({"bag_id": ["a"], "path": [cell]}))
    assert len(contents) == count
    for content in contents:
        np.testing.assert_array_equal(pixels_of(content), PIXELS)


def test_three_grey_photos_are_not_taken_for_one_in_colour():
    cell = list(PIXELS.transpose(2, 0, 1))
    assert len(photos_in(pd.DataFrame({"bag_id": ["a"], "path": [cell]}))) == 3


@pytest.mark.parametrize(
    "cell",
    [
        [Path("a.jpg"), Path("b.jpg")],
        np.array(["a.jpg", "b.jpg"]),
        np.array([b"a.jpg", b"b.jpg"]),
        [{"bytes": None, "path": "a.jpg"}, {"bytes": None, "path": "b.jpg"}],
    ],
)
def test_a_frames_cell_may_hold_paths_in_any_form(cell):
    contents = photos_in(pd.DataFrame({"bag_id": ["a"], "path": [cell]}))
    assert contents == [str(Path.cwd() / name) for name in ("a.jpg", "b.jpg")]


@pytest.mark.parametrize("content", [b"a.jpg", b"a.jpg, b.jpg", b"['a.jpg']", b'="a.jpg"'])
def test_a_programs_bytes_are_never_opened_as_a_path(content):
    assert photos_in(pd.DataFrame({"bag_id": ["a"], "path": [content]})) == [content]


@pytest.mark.parametrize(
    "cell", [PNG, [PNG], {"bytes": PNG, "path": "a.png"}, [{"bytes": PNG}], PIXELS.tolist()]
)
def test_arrow_polars_and_parquet_hold_photos(cell, tmp_path):
    table, path = pa.table({"bag_id": [b"a", b"b"], "path": [cell, None]}), tmp_path / "t.parquet"
    pyarrow.parquet.write_table(table, path)
    polars = pl.from_arrow(table)
    for source in (table, path, pd.read_parquet(path), polars, polars.lazy()):
        first, second = read_source(as_table_source(source), schema=Schema()).bags
        assert (first.id, second.photos[0].content) == ("a", "")
        np.testing.assert_array_equal(pixels_of(first.photos[0].content), PIXELS)


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        (np.zeros((8, 8, 7)), r"shape \[8, 8, 7\]"),
        (np.zeros(3000), r"shape \[3000\]"),
        (PIXELS / 64 - 2, "normalised"),
    ],
)
def test_an_array_that_is_no_photo_is_refused_only_as_one(cell, problem):
    with pytest.raises(InputError, match=f"row 1: .*{problem}"):
        photos_in(pd.DataFrame({"bag_id": ["a"], "path": [cell]}))
    assert photos_in(pd.DataFrame({"bag_id": ["a"], "path": [PNG], "other": [cell]})) == [PNG]


@pytest.mark.parametrize("given", [PIXELS, [PNG], pd.Series(["a.jpg"]), pl.Series(["a.jpg"])])
def test_what_is_no_table_is_refused_in_one_sentence(given):
    with pytest.raises(TypeError, match=f"not a {type(given).__name__}.$"):
        as_table_source(given)
