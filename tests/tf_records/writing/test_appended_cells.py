"""An append reads cells as the records do, and settles only what they have not."""

import shutil
from dataclasses import replace

import pytest

import nested_mil_tf as mil
from tests.commands.samples import write_rows
from tests.stored_formats.examples import STORED
from tests.tf_records.photos.samples import noise
from tf_records.records import Records
from tf_records.sources import read_source


@pytest.fixture
def add(tmp_path):
    """Writes or appends a case for each cell, as the input `x` and, if it is given, the amount."""

    def add_cells(cells, cost=None, **options):
        folder = tmp_path / "records"
        start = len(Records(str(folder)).entries) if folder.exists() else 0
        rows = [
            {"bag_id": f"{index:02d}", "f1": 1, "x": cell, "cost": cost or index}
            for index, cell in enumerate(cells, start)
        ]
        options |= {} if start else {"input_columns": ("x",), "value_column": "cost"}
        source = write_rows(tmp_path / "t.csv", rows)
        mil.records(source, folder, mil.SourceOptions(**options), append=bool(start))
        added = Records(str(folder)).entries[start:]
        return [entry.target if cost else entry.columns.get("x") for entry in added]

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
    km, _, day, _ = Records(str(folder)).schema.columns
    assert (km.decimal_comma, day.day_first) == (True, None)


def test_placeholders_are_judged_beside_the_stored_cases(add):
    add([*range(-40, 60, 10)])
    assert add(["-99", "30"]) == ["-99", "30"]
    assert add(["5", "9999"]) == ["5", None]
    assert add(["1"], cost="9999") == [None]


def test_an_early_date_among_early_stored_ones_is_real(add):
    add(["1968-05-01", "1972-05-01"])
    assert add(["1970-01-01", "2020-01-01"]) == ["1970-01-01", "2020-01-01"]


def test_true_and_false_join_a_column_of_ones_and_zeros(add):
    add(["0", "1"])
    assert add(["TRUE", "false"]) == ["1", "0"]


def test_bare_numbers_do_not_join_percentages_on_another_scale(add):
    add(["47%", "16%"])
    assert add(["0.5"]) == ["0.5"]
    with pytest.raises(mil.InputError, match="is '50', and the records have percentages"):
        add(["50"])


def test_the_advised_flags_are_taken_for_any_amount_and_the_date(tmp_path):
    rows = [
        {
            "bag_id": index,
            "f1": index,
            "label": index % 2,
            "cost": f"{index + 1},500",
            "day": "2025-03-01",
        }
        for index in range(12)
    ]
    rows[0] |= {"cost": "-999", "day": "1900-01-01"}
    options = mil.SourceOptions(
        label_column="label",
        value_column="cost",
        date_column="day",
        column_kinds=("cost:number_comma",),
        keep_placeholders=("cost", "day"),
    )
    source = read_source(str(write_rows(tmp_path / "t.csv", rows)), options)
    assert [bag.targets[1] for bag in source.bags][:2] == [-999, 2.5]
    assert next(iter(source.bags)).date == "1900-01-01"
    with pytest.raises(mil.InputError, match="can only be a number"):
        read_source(str(tmp_path / "t.csv"), replace(options, column_kinds=("cost:text",)))


@pytest.mark.parametrize("blank", [["outcome"], ["cost"], ["outcome", "cost"]])
@pytest.mark.parametrize("order", [(), ("low", "high")])
def test_a_reviewed_table_may_lack_inputs_and_leave_targets_blank(tmp_path, blank, order):
    def case(index):
        noise(8, 8, seed=index).save(tmp_path / f"{index}.png")
        return {"bag_id": f"c{index}", "path": f"{index}.png", "age": index, "cost": index + 1}

    rows = [
        case(index) | {"payout": index, "outcome": ["low", "high"][index % 2]} for index in range(6)
    ]
    options = mil.SourceOptions(
        label_column="outcome",
        value_column="cost",
        input_columns=("age", "payout"),
        class_order=order,
    )
    folder = tmp_path / "records"
    mil.records(write_rows(tmp_path / "t.csv", rows), folder, options)
    row = case(6) | {"outcome": "low"} | dict.fromkeys(blank, "")
    with pytest.raises(mil.InputError, match="no column 'payout'"):
        mil.records(write_rows(tmp_path / "week.csv", [row]), folder, append=True)
    row |= {"spot_check": "false", "predicted_on": "2025-03-01"}
    mil.records(write_rows(tmp_path / "reviewed.csv", [row]), folder, append=True)
    records = Records(str(folder))
    entry = records.entries[records.positions["c6"]]
    assert entry.columns == {"age": "6"}
    assert tuple(value is None for value in entry.targets) == (
        "outcome" in blank,
        "cost" in blank,
    )
    assert [column.name for column in records.schema.columns] == ["age", "payout"]
