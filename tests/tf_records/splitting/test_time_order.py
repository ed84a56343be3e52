"""Dated cases that are held out are later than those learnt from, and share no group with them."""

from collections import Counter
from dataclasses import replace
from datetime import date, timedelta
from types import SimpleNamespace

import numpy as np
import pytest

import nested_mil_tf as mil
from tests.commands.samples import write_rows
from tf_records.inspection.data_warnings import data_warnings
from tf_records.inspection.summary import summary
from tf_records.records import Records
from tf_records.reviews import Review
from tf_records.splitting.folds import (
    FoldAssignment,
    held_out_folds,
    held_out_rows,
    make_folds,
    single_fold,
)
from tf_records.splitting.outlines import BagOutline
from tf_records.splitting.splits import added_splits, assign_splits

LEARNT = ("train", "validation")
GROUPINGS = {
    "none": lambda days, random: np.arange(len(days)),
    "short": lambda days, random: (days + random.integers(12, size=len(days))) // 6,
    "scattered": lambda days, random: random.integers(len(days) // 3, size=len(days)),
    "lasting": lambda days, random: days % 12,
}


def day(number):
    return None if number is None else str(date(2024, 1, 1) + timedelta(int(number)))


def outlines(days, groups=None, first=0):
    groups = range(first, first + len(days)) if groups is None else groups
    return [
        BagOutline(f"c{index}", (("ab"[index // 12 % 2],),), None, f"g{group}", date=day(number))
        for index, (number, group) in enumerate(zip(days, groups, strict=True), first)
    ]


def in_splits(bags, splits, *names):
    return [bag for bag in bags if splits[bag.id] in names]


def assert_test_is_later_and_apart(bags, splits):
    learnt, tested = in_splits(bags, splits, *LEARNT), in_splits(bags, splits, "test")
    assert max(bag.date for bag in learnt) < min(bag.date for bag in tested)
    assert {bag.group for bag in learnt}.isdisjoint(bag.group for bag in tested)
    assert len(tested) >= 0.05 * len(bags) and len(learnt) >= 0.5 * len(bags)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_the_test_is_later_and_apart_at_first_and_after_each_append(grouping, seed):
    days = np.arange(360)
    bags = outlines(days, GROUPINGS[grouping](days, np.random.default_rng(seed)))
    splits = assign_splits(bags[:200])
    assert_test_is_later_and_apart(bags[:200], splits)
    for start, end in ((200, 205), (205, 280), (280, 360)):
        earlier = [replace(bag, split=splits[bag.id]) for bag in bags[:start]]
        splits = splits | added_splits(bags[start:end], earlier, makes_test=True)
        assert_test_is_later_and_apart(bags[:end], splits)
        assert all(splits[bag.id] in LEARNT for bag in earlier if bag.split in LEARNT)
        sides = {(bag.group, splits[bag.id]) for bag in in_splits(bags[:end], splits, *LEARNT)}
        assert len(sides) == len({group for group, _ in sides})


def test_a_test_outlasts_weeks_of_reviews_from_every_group():
    days = np.arange(580)
    bags = outlines(days, days % 12)
    splits = assign_splits(bags[:400])
    tested = in_splits(bags[:400], splits, "test")
    for start in range(400, 580, 60):
        week = range(start, start + 60)
        for index in week:
            bags[index] = replace(bags[index], review=Review(is_spot_check=index % 7 == 0))
        earlier = [replace(bag, split=splits[bag.id]) for bag in bags[:start]]
        splits |= added_splits(bags[start : start + 60], earlier, makes_test=True)
    test_groups = {bag.group for bag in in_splits(bags, splits, "test")}
    assert test_groups and len(in_splits(bags, splits, "test")) >= len(tested)
    for bag in bags[400:]:
        if bag.group not in test_groups:
            assert splits[bag.id] in LEARNT
        else:
            assert splits[bag.id] == ("test" if bag.review.is_spot_check else "unused")


def test_groups_that_span_all_dates_cost_what_the_manual_says():
    days = np.arange(1200)
    sizes = Counter(assign_splits(outlines(days, days % 40)).values())
    assert sizes["test"] / 1200 == pytest.approx(0.06, abs=0.01)
    assert (sizes["train"] + sizes["validation"]) / 1200 == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize(
    ("sizes", "tested"),
    [
        ([10, 15, 20, 35], [0, 0, 0, 12]),
        ([25, 25, 25, 25], [0, 0, 0, 25]),
        ([30, 30, 30], [0, 0, 30]),
        ([50, 50], [0, 15]),
        ([90, 10], [0, 10]),
        ([1, 99], [0, 15]),
        ([99, 1], [14, 1]),
        ([40, 40, 19, 1], [0, 0, 19, 1]),
    ],
)
def test_coarse_dates_give_the_latest_cases_in_a_useful_number(sizes, tested):
    months = [31 * month for month in range(len(sizes))]
    bags = outlines(np.repeat(months, sizes))
    splits = assign_splits(bags)
    found = Counter(bag.date for bag in in_splits(bags, splits, "test"))
    assert [found[day(month)] for month in months] == tested
    assert set(splits.values()) == {"train", "validation", "test"}


def test_one_date_is_as_none_until_a_later_one_is_appended():
    first, later = outlines([0] * 100), outlines([31] * 30, first=100)
    splits = assign_splits(first)
    assert splits == assign_splits(outlines([None] * 100))
    earlier = [replace(bag, split=splits[bag.id]) for bag in first]
    splits |= added_splits(later, earlier, makes_test=True)
    assert in_splits(first + later, splits, "test") == later


def test_undated_cases_are_trained_on_but_an_undated_spot_check_is_tested():
    bags = outlines([None] * 60 + list(range(40)))
    bags[0] = replace(bags[0], review=Review(is_spot_check=True))
    assert in_splits(bags, assign_splits(bags), "test") == [bags[0], *bags[85:]]


def test_the_first_case_of_a_late_class_is_trained_on():
    bags = outlines(range(100))
    bags[87] = replace(bags[87], targets=(("new",),))
    splits = assign_splits(bags)
    assert in_splits(bags, splits, "test") == bags[88:] and splits["c87"] == "train"


def written(folder, days, groups=None, append=False, first=0, **columns):
    rows = [
        {"bag_id": bag.id, "label": bag.targets[0][0], "group": bag.group, "when": bag.date or ""}
        | {name: cells[index] for name, cells in columns.items()}
        | {"x": index, "y": 1}
        for index, bag in enumerate(outlines(days, groups, first))
    ]
    features = [{name: row.pop(name) for name in "xy"} | {"bag_id": row["bag_id"]} for row in rows]
    options = mil.SourceOptions(cases=write_rows(folder / "cases.csv", rows), date_column="when")
    mil.records(write_rows(folder / "x.csv", features), folder / "records", options, append=append)
    return Records(str(folder / "records"))


def warnings_on_test(records):
    return "\n".join(warning for warning in data_warnings(records) if "test" in warning)


def test_unused_cases_are_said_listed_and_freed_by_an_append(tmp_path):
    records = written(tmp_path, range(120), np.arange(120) % 12)
    unused = records.labelled("unused")
    assert f"in neither training nor the test: {len(unused)}." in warnings_on_test(records)
    assert "flatter" not in warnings_on_test(records) and f"{len(unused)} unused" in summary(
        records
    )
    assert (tmp_path / "records" / "warnings.csv").read_text().count(",unused,") == len(unused)
    grown = written(tmp_path, range(120, 200), append=True, first=120)
    assert not len(grown.labelled("unused")) and not warnings_on_test(grown)


def test_records_can_be_made_again_after_an_append_of_unused_cases(tmp_path):
    written(tmp_path, range(120), np.arange(120) % 12)
    written(tmp_path, range(120, 180), np.arange(60) % 12, append=True, first=120)
    assert list(tmp_path.glob("records/added-1.unused-*"))
    options = mil.SourceOptions(cases=tmp_path / "cases.csv")
    mil.records(tmp_path / "x.csv", tmp_path / "records", options, overwrite=True)
    assert not list(tmp_path.glob("records/added*"))


def test_it_is_said_where_the_test_is_not_later(tmp_path):
    for name in ("tied", "stated", "reviewed"):
        (tmp_path / name).mkdir()
    tied = written(tmp_path / "tied", [0] * 50 + [31] * 50)
    assert "15 of the 15 test cases are no later than" in warnings_on_test(tied)
    stated = written(tmp_path / "stated", range(100), split=["test"] * 20 + ["train"] * 80)
    assert "20 of the 20 test cases are older" in warnings_on_test(
        stated
    ) and "source names" in warnings_on_test(stated)
    written(tmp_path / "reviewed", range(100))
    picked = {"spot_check": ["false"], "review": ["true"]}
    reviewed = written(tmp_path / "reviewed", [100], append=True, first=100, **picked)
    assert "15 of the 15 test cases are older" in warnings_on_test(reviewed)
    assert "can't be tested on are trained on" in warnings_on_test(reviewed)


def dated(days, groups):
    """Stands in for records, of which folds by date read little."""
    return SimpleNamespace(
        dates=np.array([day(number) or "" for number in days]),
        group_numbers=np.asarray(groups),
        groups=[SimpleNamespace(name=group) for group in groups],
        entries=days,
        is_fair_sample=lambda bags: np.ones(len(bags), bool),
        info=SimpleNamespace(source_names_splits=False),
    )


@pytest.mark.parametrize("step", [1, 30, 120])
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_a_fold_is_later_than_its_teachers_and_apart_from_them(grouping, step):
    bags = np.arange(240)
    groups = GROUPINGS[grouping](bags, np.random.default_rng(0))
    records = dated(bags // step * step, groups)
    folds = make_folds(records, bags, 5, seed=0)
    held_out = held_out_rows(folds)
    for train, scored in [*folds, *FoldAssignment.deal(records, bags, 0).of_rows(bags)]:
        assert max(records.dates[train]) < min(records.dates[scored])
        assert set(groups[train]).isdisjoint(groups[scored]) and len(train) >= 20
    assert len(set(held_out)) == len(held_out)
    assert set(groups[held_out]) >= set(groups[120:])
    assert set(held_out) >= set(bags[120:]) or grouping in ("scattered", "lasting")


@pytest.mark.parametrize("sizes", [[1, 119], [119, 1], [110, 5, 5]])
def test_a_date_that_holds_nearly_all_cases_is_divided_among_periods(sizes):
    bags = np.arange(120)
    records = dated(np.repeat(range(len(sizes)), sizes), bags)
    folds = make_folds(records, bags, 5, seed=0)
    assert [len(train) for train, _ in folds] == [100, 80, 60, 40, 20]
    assert all(max(records.dates[train]) <= min(records.dates[out]) for train, out in folds)


def test_a_validation_split_of_lasting_groups_is_cut_in_time_too():
    bags = np.arange(240)
    records = dated(bags, bags % 12)
    train, held_out = single_fold(records, (bags[bags % 12 > 2], bags[bags % 12 <= 2]))
    assert max(train) < min(held_out) and set(train % 12).isdisjoint(held_out % 12)


@pytest.mark.parametrize("seed", range(5))
def test_held_out_scores_teach_no_earlier_period_and_not_their_own_group(seed):
    random = np.random.default_rng(seed)
    periods, groups = random.integers(1, 6, 100), random.integers(40, size=100)
    folds = held_out_folds(periods, groups, is_forward=True)
    assert held_out_rows(folds).tolist() == list(range(100))
    for train, held_out in folds:
        assert max(periods[train]) <= min(periods[held_out])
        assert set(groups[train]).isdisjoint(groups[held_out])
