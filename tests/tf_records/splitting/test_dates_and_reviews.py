"""Where dated and reviewed cases go, and the folds that follow."""

from datetime import date, timedelta

import numpy as np
import pytest

import nested_mil_tf as mil
from tests.commands.samples import write_rows
from tf_records.records import Records
from tf_records.splitting.folds import FoldAssignment, make_folds


def table(path, numbers, **more):
    rows = [
        {"bag_id": f"c{n}", "label": "ab"[n % 2], "x": n, "y": 1}
        | {"Seen on": f"{date(2026, 1, 1) + timedelta(n):%d/%m/%Y}"}
        for n in numbers
    ]
    cases = [{k: row[k] for k in ("bag_id", "label", "Seen on")} | more for row in rows]
    features = [{k: row[k] for k in ("bag_id", "x", "y")} for row in rows]
    return write_rows(path, features), str(write_rows(path.with_suffix(".cases.csv"), cases))


def written(folder, numbers, date_column=None, append=False, **more):
    source, cases = table(folder / f"{numbers[0]}.csv", numbers, **more)
    options = mil.SourceOptions(cases=cases, date_column=date_column)
    mil.records(source, folder / "records", options, append=append)
    return Records(str(folder / "records"))


def numbers_in(records, split):
    return sorted(int(records.entries[bag].id[1:]) for bag in records.labelled(split))


def test_the_latest_cases_are_the_test_even_after_an_append(tmp_path):
    first = written(tmp_path, range(100), "Seen on")
    assert numbers_in(first, "test") == list(range(85, 100))
    assert numbers_in(first, "validation") == list(range(70, 85))
    grown = written(tmp_path, range(100, 200), append=True)
    assert numbers_in(grown, "test") == list(range(170, 200))
    assert numbers_in(grown, "train") == list(range(140))
    as_it_was = Records(grown.folder, first.info.fingerprint)
    assert numbers_in(as_it_was, "test") == list(range(85, 100))


def test_a_fold_learns_only_from_earlier_cases(tmp_path):
    records = written(tmp_path, range(100), "Seen on")
    bags = records.labelled("train", "validation")
    by_rows = [(bags[a], bags[b]) for a, b in FoldAssignment.deal(records, bags, 0).of_rows(bags)]
    for folds in (make_folds(records, bags, 5, 0), by_rows):
        assert len(folds) == 5 and sorted(np.concatenate(folds[0])) == list(bags)
        assert all(
            max(records.dates[train]) < min(records.dates[held_out]) for train, held_out in folds
        )


def test_a_cell_that_is_no_date_is_refused(tmp_path):
    with pytest.raises(mil.InputError, match="'soon', which is not a date"):
        written(tmp_path, range(20), "Seen on", **{"Seen on": "soon"})


def test_spot_checks_are_tested_on_and_other_reviewed_cases_only_teach(tmp_path):
    first = written(tmp_path, range(100))
    written(tmp_path, range(100, 140), append=True, spot_check="TRUE", review="false")
    written(tmp_path, range(140, 180), append=True, spot_check="false", review="true")
    # These had their labels already, so a second look does not make them hard cases.
    records = written(tmp_path, range(50), append=True, spot_check="false", review="true")
    assert numbers_in(records, "test") == [*numbers_in(first, "test"), *range(100, 140)]
    picked = [int(entry.id[1:]) for entry in records.entries if entry.was_picked]
    assert sorted(picked) == numbers_in(records, "train")[-40:] == list(range(140, 180))
