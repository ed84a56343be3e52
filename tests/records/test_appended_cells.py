"""An append reads cells as the records do, and settles only what they have not."""

import shutil

import pytest

import nested_mil_tf as mil
from tests.commands.samples import write_rows
from tests.stored_formats.examples import STORED
from tf_records.records import Records


@pytest.fixture
def add(tmp_path):
    """Writes or appends a case for each cell, as the input `x` and, if it is given, the amount."""

    def add_cells(cells, cost=None, **options):
        folder = tmp_path / "records"
        start = len(Records(str(folder)).entries) if folder.exists() else 0
        rows = [
            {"bag_id": f"{at:02d}", "f1": 1, "x": cell, "cost": cost or at}
            for at, cell in enumerate(cells, start)
        ]
        options |= {} if start else {"input_columns": ("x",), "value_column": "cost"}
        source = write_rows(tmp_path / "t.csv", rows)
        mil.records(source, folder, mil.SourceOptions(**options), append=bool(start))
        added = Records(str(folder)).entries[start:]
        return [entry.value if cost else entry.columns.get("x") for entry in added]

    return add_cells


def test_the_records_settle_a_new_file(add):
    add(["10.300,5", "7"])
    assert add(["12.500"]) == ["12500"]
    assert add(["1"], cost="1.250") == [1250]
    assert add(["2.5"]) == ["2.5"] and add(["12.500"]) == ["12500"]
    with pytest.raises(mil.InputError, match=r"records have it one way, but .* is '2\.5'"):
        add(["12.500", "2.5"])
    assert add(["12.500", "2.5"], column_kinds=("x:number_point",)) == ["12.5", "2.5"]


def test_a_new_file_settles_what_the_records_have_not(add):
    add(["2025-03-01", "2025-03-02"])
    with pytest.raises(mil.InputError, match="x:date_mdy"):
        add(["04/11/2025"])
    assert add(["04/11/2025", "04/14/2025"]) == ["2025-04-11", "2025-04-14"]
    assert add(["05/06/2025"]) == ["2025-05-06"]


def test_the_unit_and_the_placeholders_are_kept(add):
    add([f"{weight} kg" for weight in range(10)] + ["9999"])
    assert add(["3", "9999", "-999"]) == ["3", None, None]
    with pytest.raises(mil.InputError, match="mixes the units 'kg' and 'lb'"):
        add(["3 lbs"])
    assert add(["9999"], keep_placeholders=("x",)) == add(["9999"]) == ["9999"]


def test_version_2_settled_only_what_was_not_its_default(tmp_path):
    folder = shutil.copytree(STORED / "v2/sources/photos_amount/records", tmp_path / "records")
    km, _, day, _ = Records(str(folder)).description.columns
    assert (km.decimal_comma, day.day_first) == (True, None)
