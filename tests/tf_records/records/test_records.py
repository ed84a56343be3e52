import json

import numpy as np
import pytest
import tensorflow as tf

from tests.tf_records.builders import alternating_bags, photo_bag, records_of, vector_bag
from tf_records.errors import InputError
from tf_records.records import Records, tf_example
from tf_records.records.revisions import DESCRIPTION_FILE, INDEX_FILE
from tf_records.writing import shards

COUNTS = [{"side": 2, "front": 1}, {"side": 3}, {"front": 2}]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "records"


@pytest.fixture
def records(folder):
    return records_of(folder, alternating_bags(vector_bag, COUNTS * 10, split=None))


@pytest.mark.parametrize("limit", [{}, {"SHARD_BYTES": 1000}])
def test_shards_are_tfrecords_of_one_split(folder, monkeypatch, limit):
    for name, value in limit.items():
        monkeypatch.setattr(shards, name, value)
    bags = alternating_bags(vector_bag, COUNTS * 10, split=None)
    records = records_of(folder, bags)
    entries, seen = {entry.id: entry for entry in records.entries}, []
    for shard in folder.glob("*.tfrecord"):
        ids = [
            tf_example.parse(record.numpy()).id for record in tf.data.TFRecordDataset(str(shard))
        ]
        assert len({entries[name].split for name in ids}) == 1
        seen += ids
    assert sorted(seen) == [bag.id for bag in bags]
    assert [bag.id for bag in records.read_all(np.arange(30))] == sorted(seen)


def test_rows_number_instances_by_bag_and_then_sub_bag(records):
    assert records.schema.sub_bags == ("front", "side")
    assert records.rows(np.array([2, 0])).tolist() == [6, 7, 0, 1, 2]
    bags, sub_bags = records.locate(np.arange(8))
    assert bags.tolist() == [0, 0, 0, 1, 1, 1, 2, 2]
    assert sub_bags.tolist() == [0, 1, 1, 1, 1, 1, 0, 0]
    assert [part.sub_bag for part in records.read(0).vectors] == ["front", "side"]


def test_photos_are_read_by_row_in_any_order(folder):
    records = records_of(folder, alternating_bags(photo_bag, COUNTS, split=None))
    stored = [photo.content for bag in records.read_all(np.arange(3)) for photo in bag.photos]
    rows = np.array([7, 0, 2, 2, 4, 1])
    assert list(records.read_photos(rows)) == [stored[row] for row in rows]
    assert list(records.read_photos(rows[:0])) == []


def test_unknown_and_unsure_labels_are_left_out(folder):
    bags = [
        vector_bag("0", {"all": 1}, ("a", "b")),
        vector_bag("1", {"all": 1}, None),
        vector_bag("2", {"all": 1}, (), unsure_labels=("b",)),
    ]
    records = records_of(folder, bags, task="several_labels")
    labelled = records.labelled("train", "validation")
    assert labelled.tolist() == [0, 2]
    assert records.label_matrix(labelled).tolist() == [[1, 1], [0, 0]]
    assert records.label_mask(labelled, records.class_positions).tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:20]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"side", b"tide")),
    ],
    ids=["missing", "cut short", "changed"],
)
def test_a_damaged_shard_is_named(records, folder, damage):
    shard = records.entries[0].shard
    damage(folder / shard)
    with pytest.raises(InputError, match=f"{shard} is missing or damaged"):
        records.read(0)


def test_an_index_cut_short_is_named(records, folder):
    index = folder / INDEX_FILE
    index.write_text("".join(index.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match=f"{INDEX_FILE}.*29 of 30 cases"):
        Records(records.folder)


def test_a_newer_format_asks_for_an_upgrade(records, folder):
    path = folder / DESCRIPTION_FILE
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        Records(records.folder)
