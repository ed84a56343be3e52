import csv
from dataclasses import replace

import pytest

from tests.tf_records.builders import alternating_bags, photo_bag, records_of, vector_bag
from tf_records import limits
from tf_records.errors import InputError
from tf_records.records import Records, tf_example
from tf_records.records.revisions import REJECTIONS_FILE


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "records"


def vector_bags(count):
    return alternating_bags(vector_bag, [{"front": 2, "side": 1}] * count)


def bags_with_broken_photos(broken):
    """Ten bags of two photos."""
    bags = alternating_bags(photo_bag, [{"all": 2}] * 10)
    for index, bag in enumerate(bags[:broken]):
        bags[index] = replace(bag, photos=(replace(bag.photos[0], content=b"text"), bag.photos[1]))
    return bags


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def interrupt_at_the_third_bag(monkeypatch):
    serialise = tf_example.serialise

    def interrupted(bag):
        if bag.id == "0002":
            raise KeyboardInterrupt
        return serialise(bag)

    monkeypatch.setattr(tf_example, "serialise", interrupted)


def test_an_interrupted_write_leaves_nothing(folder, monkeypatch):
    interrupt_at_the_third_bag(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        records_of(folder, vector_bags(6))
    assert names_in(folder.parent) == []
    with pytest.raises(InputError, match="no finished records"):
        Records(str(folder))


def test_an_interrupted_write_keeps_the_earlier_records(folder, monkeypatch):
    records_of(folder, vector_bags(4))
    interrupt_at_the_third_bag(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        records_of(folder, vector_bags(6))
    assert [bag.id for bag in Records(str(folder)).read_all(range(4))][-1] == "0003"
    assert names_in(folder.parent) == ["records"]


def test_records_replace_earlier_ones_and_fill_an_empty_folder(folder):
    folder.mkdir()
    records_of(folder, vector_bags(4))
    assert len(records_of(folder, vector_bags(6)).entries) == 6
    assert names_in(folder.parent) == ["records"]


@pytest.mark.parametrize(
    ("name", "beside_records"), [("notes.txt", False), ("notes.txt", True), ("my.tfrecord", False)]
)
def test_a_folder_with_other_files_is_left_alone(folder, name, beside_records):
    folder.mkdir()
    if beside_records:
        records_of(folder, vector_bags(4))
    (folder / name).write_text("mine")
    before = names_in(folder)
    with pytest.raises(InputError, match=f"holds '{name}'"):
        records_of(folder, vector_bags(6))
    assert (names_in(folder), (folder / name).read_text()) == (before, "mine")


def test_a_tenth_of_the_photos_may_be_rejected(folder):
    records = records_of(folder, bags_with_broken_photos(2))
    assert records.counts.ravel().tolist() == [1, 1] + [2] * 8
    with (folder / REJECTIONS_FILE).open() as file:
        assert [row["path"] for row in csv.DictReader(file)] == ["0000/all/0", "0001/all/0"]


def test_more_rejections_stop_the_write_and_are_listed(folder):
    with pytest.raises(InputError, match=r"3 of 20 photos.*row of 0000/all/0.*--max_rejected"):
        records_of(folder, bags_with_broken_photos(3))
    assert names_in(folder.parent) == [f"records.{REJECTIONS_FILE}"]


@pytest.mark.parametrize(
    ("limit", "make_bag", "message"),
    [
        ("MAX_PHOTOS_PER_BAG", photo_bag, "'0000' has 3 photos"),
        ("MAX_VECTORS_PER_BAG", vector_bag, "'0000' has 3 vectors"),
        ("MAX_CLASSES", vector_bag, "has 2 classes"),
        ("MAX_SUB_BAGS", vector_bag, "has 2 views"),
    ],
)
def test_limits_are_named(folder, monkeypatch, limit, make_bag, message):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match=f"{message}, and the limit is 1"):
        records_of(folder, alternating_bags(make_bag, [{"front": 2, "side": 1}] * 2))


@pytest.mark.parametrize(("labels", "message"), [(("a",), "one class only"), (None, "no labelled")])
def test_labels_that_teach_nothing_are_refused(folder, labels, message):
    with pytest.raises(InputError, match=message):
        records_of(folder, [replace(bag, targets=(labels,)) for bag in vector_bags(4)])


def test_the_fingerprint_follows_content_and_not_row_order(folder):
    bags = vector_bags(8)
    relabelled = [replace(bags[0], targets=(("b",),)), *bags[1:]]
    first, reordered, changed = (
        records_of(folder, cases).info.fingerprint for cases in (bags, bags[::-1], relabelled)
    )
    assert first == reordered != changed
