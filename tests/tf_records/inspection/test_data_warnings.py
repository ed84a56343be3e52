import csv
from collections import Counter
from dataclasses import replace

import pytest

from tests.tf_records.builders import alternating_bags, photo_bag, records_of, vector_bag
from tf_records.inspection.data_warnings import data_warnings


@pytest.mark.parametrize(("split", "reported"), [("test", True), ("train", False)])
def test_the_same_photo_in_two_splits_is_reported(tmp_path, split, reported):
    bags = alternating_bags(photo_bag, [{"all": 1}] * 2)
    bags += [photo_bag("held", {"all": 1}, split="validation")]
    bags += [replace(bags[1], id="copy", split=split)]
    warnings = " ".join(data_warnings(records_of(tmp_path / "records", bags)))
    assert ("same photo" in warnings) == reported
    assert ("'0001' (train) and 'copy' (test)" in warnings) == reported


def test_a_long_list_goes_whole_into_a_file(tmp_path):
    bags = alternating_bags(photo_bag, [{"all": 1}] * 12)
    bags += [replace(bag, id=f"copy {bag.id}", split="test") for bag in bags[:7]]
    bags += [replace(bags[0], id="third")]
    (leaks, *_) = data_warnings(records_of(tmp_path / "records", bags))
    assert "and 3 more (warnings.csv in the records folder lists them all)" in leaks
    with (tmp_path / "records" / "warnings.csv").open() as file:
        pairs = [(row["name"], row["other_name"]) for row in csv.DictReader(file)]
    assert pairs == [*((f"000{n}", f"copy 000{n}") for n in range(7)), ("copy 0000", "third")]


def test_few_bags_and_thin_classes_are_reported(tmp_path):
    bags = alternating_bags(vector_bag, [{"all": 1}] * 9)
    bags += [vector_bag("new", {"all": 1}, ("c",), "validation"), vector_bag("?", {"all": 1}, None)]
    warnings = " ".join(data_warnings(records_of(tmp_path / "records", bags)))
    for expected in (
        "Only 9 labelled",
        "in: test",
        "learnt: 'c'",
        "cases: 'b' (4)",
        "metrics: '?'",
    ):
        assert expected in warnings


def test_sound_records_give_no_warning(tmp_path):
    bags = alternating_bags(vector_bag, [{"all": 1}] * 100, split=None)
    assert data_warnings(records_of(tmp_path / "records", bags)) == []


def test_the_file_lists_the_cases_that_lack_any_of_several_targets(desk):
    rows = desk.rows(range(12), cost="")
    rows[0]["label"] = ""
    rows[0]["cost"], rows[1]["cost"] = 5, 7
    desk.write(rows, label_column="label", value_column="cost")
    with (desk.out / "warnings.csv").open() as file:
        counts = Counter(row["warning"] for row in csv.DictReader(file))
    assert counts["label: a case without a label"] == 1
    assert counts["cost: a case without an amount"] == 10
