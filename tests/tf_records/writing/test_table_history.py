"""A table's value wins only if it has changed since that table last gave it."""

import random
import shutil

import pandas as pd
import pytest

import nested_mil_tf as mil
from tests.stored_formats.examples import STORED

REVIEWED = {"spot_check": "false", "review": "true", "predicted_on": "2027-01-06"}


@pytest.fixture
def rows(desk):
    """The running table, from which the records were made. Case c0 has the label a."""
    rows = desk.rows(range(6), sub_bag="front", cost=10, age=3, group="g", caption="bent")
    rows[5]["cost"] = 50
    reading = {"label_column": "label", "value_column": "cost", "input_columns": ("age",)}
    desk.table(rows, "claims.csv")
    desk.write("claims.csv", **reading)
    return rows


@pytest.fixture
def append(desk):
    def appended(name, rows, **how):
        desk.table(rows, name)
        return desk.append(name, **how)["c0"]

    return appended


@pytest.mark.parametrize("name", ["claims.csv", "claims of week 2.csv"])
def test_the_unchanged_table_undoes_no_correction_of_any_kind(rows, append, name, caplog):
    changes = {"label": "b", "cost": 20, "age": 4, "group": "h", "sub_bag": "top", "caption": "x"}
    corrected = append("fixes.csv", [rows[0] | changes])
    assert (corrected.targets[0], corrected.photos[0].sub_bag) == (("b",), "top")
    assert append(name, rows) == append(name, rows) == corrected
    assert "Kept the corrections to the target 'label' of 1: 'c0'." in caplog.text
    assert append(name, rows, overwrite=True).targets[0] == ("a",)


def test_a_value_that_the_table_changes_wins_and_the_others_stay(rows, append):
    append("reviewed.csv", [rows[0] | REVIEWED | {"label": "b", "cost": 20}])
    rows[0]["cost"] = 30
    case = append("claims.csv", rows)
    assert case.targets == (("b",), 30)


def test_a_table_that_took_over_a_correction_can_go_back(rows, append):
    append("fixes.csv", [{"bag_id": "c0", "label": "b"}])
    append("claims.csv", [rows[0] | {"label": "b"}, *rows[1:]])
    assert append("claims.csv", rows).targets[0] == ("a",)


def test_a_person_can_go_back_to_the_first_value(rows, append):
    append("fixes.csv", [{"bag_id": "c0", "label": "b", "cost": 20, "age": 4}])
    assert append("more.csv", [{"bag_id": "c0", "label": "a"}]).targets[0] == ("a",)
    case = append("reviewed.csv", [row | REVIEWED for row in rows])
    # A reviewer decides targets. The cells only came along.
    assert (case.targets[1], case.columns) == (10, {"age": "4"})


def test_a_review_that_is_saved_again_undoes_no_later_correction(rows, append):
    review = [rows[0] | REVIEWED | {"cost": 20}]
    append("reviewed.csv", review)
    append("fixes.csv", [{"bag_id": "c0", "cost": 30}])
    assert append("reviewed (1).csv", review).targets[1] == 30


def test_a_tables_first_word_on_a_reviewed_case_does_not_win_but_its_change_does(desk, rows):
    (new,) = desk.rows([6], sub_bag="front", cost=300, age=3, group="g", caption="bent")
    desk.append([new | REVIEWED | {"cost": 777}])
    for cost, expected in ((300, 777), (300, 777), (350, 350)):
        desk.table([*rows, new | {"cost": cost}], "claims.csv")
        assert desk.append("claims.csv")["c6"].targets[1] == expected


def test_a_correction_of_a_reviewed_case_wins(desk, rows):
    desk.append([*desk.rows([6], cost=777, **REVIEWED)])
    desk.table([{"bag_id": "c6", "cost": 5}], "fixes.csv")
    assert desk.append("fixes.csv")["c6"].targets[1] == 5


def test_a_moved_table_changes_nothing_though_all_of_it_was_corrected(rows, append):
    costs = [{"bag_id": "c0", "cost": 11}, {"bag_id": "c1", "cost": 12}]
    append("week.csv", costs)
    append("reviewed.csv", [row | REVIEWED | {"cost": 600} for row in rows[:2]])
    assert append("archived.csv", costs).targets[1] == 600


def test_a_reviews_cells_undo_no_later_table(desk, rows):
    (new,) = desk.rows([6], age=3)
    desk.append([new])
    assert desk.append([new | REVIEWED | {"age": 1}])["c6"].columns == {"age": "3"}


def test_dataframes_follow_the_same_rule(desk, rows, monkeypatch):
    monkeypatch.chdir(desk.folder)

    def label_after(rows):
        mil.records(pd.DataFrame(rows), desk.out, append=True)
        return desk.cases()["c0"].targets[0]

    assert label_after(rows) == ("a",)
    assert label_after([rows[0] | {"label": "b"}]) == label_after(rows) == ("b",)
    assert label_after([rows[0] | {"label": "c"}, *rows[1:]]) == ("c",)
    assert label_after(rows) == ("a",)


def test_a_folders_table_of_cases_is_one_table(desk):
    rows = [{"claim": f"c{n}", "label": "ab"[n % 2]} for n in range(4)]
    for number in range(4):
        desk.photo(f"{'first' if number < 3 else 'week'}/c{number}/1.png")
    desk.write("first", cases=desk.table(rows[:3], "claims.csv"))
    desk.append([{"bag_id": "c0", "label": "b"}])
    assert desk.append("week", cases=desk.table(rows, "claims.csv"))["c0"].targets[0] == ("b",)
    assert desk.append("first")["c0"].targets[0] == ("b",)


def test_corrections_in_version_3_records_are_kept(desk):
    """There, case 040 was corrected from green to red."""
    shutil.copytree(STORED / "v3/sources/two_targets/records", desk.out)
    colours = ["red", "green", "blue"]
    rows = [{"bag_id": f"{n:03d}", "colour": colours[n % 3]} for n in range(100)]
    assert desk.append(rows)["040"].targets[0] == ("red",)


@pytest.mark.parametrize("seed", range(3))
def test_tables_in_any_order_follow_the_rule(rows, append, seed):
    choose, last_given = random.Random(seed).choice, {"claims.csv": 10}
    expected = 10
    for _ in range(10):
        name, cost = choose(["claims.csv", "mine.csv", "yours.csv"]), choose([10, 20, 30])
        if last_given.get(name) != cost:
            expected = cost
        last_given[name] = cost
        # Each table has a note of its own, or it would be taken for a copy of another.
        listed = [{"bag_id": "c0", "cost": cost, "note": name}]
        if name == "claims.csv":
            listed = [rows[0] | {"cost": cost}, *rows[1:]]
        assert append(name, listed).targets[1] == expected
