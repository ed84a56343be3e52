from collections import Counter, defaultdict

import pytest

from tf_records.errors import InputError
from tf_records.splitting.outlines import BagOutline
from tf_records.splitting.splits import assign_splits


def outlines(count, split=None, prefix="bag"):
    return [
        BagOutline(f"{prefix}{index}", (("ab"[index % 2],),), split, None) for index in range(count)
    ]


def test_about_15_percent_go_to_each_held_out_split():
    sizes = Counter(assign_splits(outlines(4000)).values())
    assert sizes["validation"] / 4000 == pytest.approx(0.15, abs=0.02)
    assert sizes["test"] / 4000 == pytest.approx(0.15, abs=0.02)


def test_adding_or_reordering_rows_moves_no_bag():
    before = assign_splits(outlines(200))
    after = assign_splits(outlines(500)[::-1])
    assert before.items() <= after.items()


def test_a_group_shares_a_split_that_follows_from_its_name():
    def splits_by_group(prefix):
        bags = [
            BagOutline(f"{prefix}{index}", (("a",),), None, f"g{index % 50}")
            for index in range(200)
        ]
        splits, found = assign_splits(bags), defaultdict(set)
        for bag in bags:
            found[bag.group].add(splits[bag.id])
        return found

    found = splits_by_group("claim")
    assert sorted(set(map(tuple, found.values()))) == [("test",), ("train",), ("validation",)]
    assert found == splits_by_group("listing")


def test_a_bag_is_not_in_the_group_that_is_named_like_its_id():
    bags = [BagOutline("7", (("a",),), "test", None), BagOutline("8", (("b",),), "train", "7")]
    assert assign_splits(bags) == {"7": "test", "8": "train"}


def test_every_class_is_in_training():
    rare = [BagOutline(f"rare{index}", ((f"class {index}",),), None, None) for index in range(40)]
    splits = assign_splits(outlines(100) + rare)
    assert {splits[bag.id] for bag in rare} == {"train"}


def test_stated_splits_are_kept():
    bags = outlines(50, "train") + outlines(5, "validation", "v") + outlines(5, "test", "t")
    assert assign_splits(bags) == {bag.id: bag.split for bag in bags}


def test_missing_validation_comes_out_of_stated_training():
    train, test = outlines(100, "train"), outlines(30, "test", "t")
    splits = assign_splits(train + test)
    assert {splits[bag.id] for bag in train} == {"train", "validation"}
    assert {splits[bag.id] for bag in test} == {"test"}


@pytest.mark.parametrize("count", [4, 6])
def test_a_handful_of_bags_fills_every_split(count):
    for naming in range(200):
        bags = outlines(count, prefix=f"{naming}-")
        splits = assign_splits(bags)
        assert set(splits.values()) == {"train", "validation", "test"}
        assert {bag.targets[0] for bag in bags if splits[bag.id] == "train"} == {("a",), ("b",)}


def test_one_bag_a_class_all_train():
    assert set(assign_splits(outlines(2)).values()) == {"train"}


def test_a_group_stated_in_two_splits_is_refused():
    bags = [BagOutline("x", (("a",),), "train", "ann"), BagOutline("y", (("b",),), "test", "ann")]
    with pytest.raises(InputError, match="'ann' has case 'x' in train and case 'y' in test"):
        assign_splits(bags)
