import numpy as np
import pytest

from tests.tf_records.builders import records_of, vector_bag
from tf_records.splitting.folds import FoldAssignment, group_count, make_folds, row_folds


def labelled_records(folder, labels, groups=None, task="one_label"):
    bags = [
        vector_bag(f"{bag:03d}", {"all": 1}, bag_labels, group=groups and groups[bag])
        for bag, bag_labels in enumerate(labels)
    ]
    return records_of(folder / "records", bags, task)


def test_each_bag_is_held_out_once_and_with_its_group(tmp_path):
    labels = [("ab"[bag % 2],) for bag in range(60)]
    records = labelled_records(tmp_path, labels, [f"g{bag // 3}" for bag in range(60)])
    bags = np.arange(6, 60)
    folds = make_folds(records, bags, 4, seed=0)
    assert (len(folds), group_count(records, bags)) == (4, 18)
    assert sorted(np.concatenate([held_out for _, held_out in folds])) == list(bags)
    for train, held_out in folds:
        assert sorted([*train, *held_out]) == list(bags)
        assert not set(train // 3) & set(held_out // 3)


@pytest.mark.parametrize("rare", [("b",), ("a", "b"), ()])
def test_a_rare_answer_is_spread_evenly(tmp_path, rare):
    records = labelled_records(tmp_path, [rare] * 10 + [("a",)] * 40, task="several_labels")
    for seed in range(3):
        folds = make_folds(records, np.arange(50), 5, seed)
        assert [(held_out < 10).sum() for _, held_out in folds] == [2] * 5


def test_folds_follow_the_seed(tmp_path):
    records = labelled_records(tmp_path, [("a",), ("b",)] * 15)
    first, again, other = (make_folds(records, np.arange(30), 3, seed)[0][1] for seed in (1, 1, 2))
    assert list(first) == list(again) != list(other)


def test_classes_smaller_than_the_number_of_folds_still_fold(tmp_path):
    records = labelled_records(tmp_path, [("a",), ("b",)] * 2)
    folds = make_folds(records, np.arange(4), 4, seed=0)
    assert sorted(held_out.tolist() for _, held_out in folds) == [[0], [1], [2], [3]]


def test_followers_move_no_other_bag_and_stay_with_their_groups(tmp_path):
    labels = [("ab"[bag % 2],) for bag in range(60)]
    records = labelled_records(tmp_path, labels, [f"g{bag // 2}" for bag in range(60)])
    first = np.arange(0, 40, 2)
    alone = FoldAssignment.deal(records, first, seed=0).numbers
    numbers = FoldAssignment.deal(records, first, seed=0, followers=np.arange(60)).numbers
    assert numbers[first].tolist() == alone[first].tolist()
    assert numbers[::2].tolist() == numbers[1::2].tolist()
    assert np.bincount(numbers[40:]).tolist() == [4] * 5


def test_dated_followers_take_the_period_of_their_date(tmp_path):
    records = labelled_records(tmp_path, [("ab"[bag % 2],) for bag in range(60)])
    records.dates = np.array([f"day {bag // 2:02d}" for bag in range(60)])
    first = np.arange(4, 52, 2)
    folds = FoldAssignment.deal(records, first, seed=0, followers=np.arange(60))
    assert folds.is_forward and (np.diff(folds.numbers) >= 0).all()
    assert (
        folds.numbers[first].tolist()
        == FoldAssignment.deal(records, first, 0).numbers[first].tolist()
    )
    assert folds.numbers[::2].tolist() == folds.numbers[1::2].tolist()
    assert set(folds.numbers) == set(range(6))


def test_altered_copies_train_with_their_own_row_and_are_never_scored():
    numbers = np.tile([0, 1, 1, 2], 2)
    assert [(a.tolist(), b.tolist()) for a, b in row_folds(numbers, scored=4)][1] == (
        [0, 3, 4, 7],
        [1, 2],
    )
    assert row_folds(np.zeros(3, int)) == []


@pytest.mark.parametrize(("is_forward", "expected"), [(False, [0, 5]), (True, [0])])
def test_further_bags_train_only_from_other_folds_and_groups(is_forward, expected):
    folds = FoldAssignment(np.array([0, 0, 1, 1, 2, 2]), is_forward, np.array([0, 1, 1, 2, 1, 3]))
    assert np.flatnonzero(folds.may_train(np.arange(6), np.array([2]))).tolist() == expected
