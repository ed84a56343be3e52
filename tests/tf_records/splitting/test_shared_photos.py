from dataclasses import replace

import numpy as np

from tests.tf_records.builders import (
    alternating_bags,
    noise_photo,
    photo_bag,
    records_of,
    source_of,
)
from tf_records.inspection.data_warnings import data_warnings
from tf_records.splitting.folds import make_folds
from tf_records.splitting.outlines import BagOutline
from tf_records.splitting.splits import assign_splits
from tf_records.writing.appending import append_records
from tf_records.writing.destination import locked_records


def sharing(bags, name_of):
    return [
        replace(bag, photos=(*bag.photos, noise_photo(name))) if (name := name_of(index)) else bag
        for index, bag in enumerate(bags)
    ]


def splits_of(records):
    return [entry.split for entry in records.entries]


def test_cases_that_share_a_photo_stay_together_and_no_other_moves(tmp_path):
    plain = alternating_bags(photo_bag, [{"all": 1}] * 90, split=None)
    bags = sharing(plain, lambda index: index < 60 and f"shared {index // 3}")
    alone, records = records_of(tmp_path / "alone", plain), records_of(tmp_path / "shared", bags)
    splits = splits_of(records)
    assert splits[60:] == splits_of(alone)[60:] and splits != splits_of(alone)
    assert all(len(set(splits[index : index + 3])) == 1 for index in range(0, 60, 3))
    for index, entry in enumerate(records.entries):
        assert entry.shard.startswith(entry.split) and records.read(index).id == entry.id
    shards = {path.name for path in (tmp_path / "shared").glob("*.tfrecord")}
    assert shards == {entry.shard for entry in records.entries}
    for train, held_out in make_folds(records, np.arange(60), 5, 0):
        assert set(train // 3).isdisjoint(held_out // 3)


def test_an_appended_case_joins_the_one_whose_photo_it_has(tmp_path):
    bags = alternating_bags(photo_bag, [{"all": 1}] * 30, split=None)
    before = splits_of(records_of(tmp_path / "records", bags))
    copies = source_of([replace(bag, id=f"copy {bag.id}") for bag in bags])
    with locked_records(str(tmp_path / "records")) as earlier:
        grown = append_records(copies, earlier, 0, None, False, {}, None, {}).records
    assert splits_of(grown) == before * 2 and len(set(before)) == 3


def test_a_stock_picture_joins_no_cases_and_is_named(tmp_path):
    plain = alternating_bags(photo_bag, [{"all": 1}] * 60, split=None)
    records = records_of(tmp_path / "stock", sharing(plain, lambda index: index % 2 and "no photo"))
    assert splits_of(records) == splits_of(records_of(tmp_path / "alone", plain))
    assert "one that 30 cases have, such as '0001'" in " ".join(data_warnings(records))


def test_a_chain_of_shared_photos_leaves_every_split_its_cases():
    bags = [
        BagOutline(str(n), (("ab"[n % 2],),), None, None, (str(n), str(n + 1))) for n in range(200)
    ]
    splits = list(assign_splits(bags).values())
    assert splits.count("validation") and splits.count("test") and splits.count("train") >= 50


def test_stated_splits_stay_though_a_photo_is_shared():
    stated = {"0": "train", "1": "test", "2": "validation"}
    bags = [BagOutline(name, (("a",),), split, None, ("x",)) for name, split in stated.items()]
    assert assign_splits(bags) == stated
