from dataclasses import replace

import pytest

from tests.tf_records.builders import alternating_bags, photo_bag, records_of, source_of, vector_bag
from tf_records.bag import Bag, LeftOut
from tf_records.errors import InputError
from tf_records.inspection.headline import source_summary
from tf_records.sources.left_out import read_left_out, usage_summary
from tf_records.writing.writer import write_records


def test_what_was_found_is_what_was_stored_and_what_was_left_out(tmp_path):
    bags = alternating_bags(photo_bag, [{"all": 2}] * 6)
    bags[0] = replace(bags[0], photos=tuple(replace(p, content=b"") for p in bags[0].photos))
    bags.append(Bag("bare", (("a",),)))
    unread = (
        LeftOut("photo", "stray.jpg", "photos", "it is in no row"),
        LeftOut("row", "Total", "a.csv, row 9", "it is a total"),
    )
    source = source_of(bags, name="a.csv", left_out=unread)
    records = write_records(source, str(tmp_path), 32, 0.5)
    path = str(tmp_path / "left_out.csv")
    assert source_summary(records).splitlines() == [
        f"Found 7 cases and 13 photos, and stored 5 cases and 10 photos. {path} lists what was "
        "left out:",
        "  1 case: none of its photos can be used",
        "  1 case: it has no photo or vector",
        "  2 photos: empty file",
        "  1 photo: it is in no row",
        "  1 row: it is a total",
    ]
    names = [item.name for item in read_left_out(path)]
    assert names == ["0000", "bare", "stray.jpg", "Total", "0000/all/0", "0000/all/1"]


def test_a_whole_source_takes_one_line(tmp_path):
    records = records_of(tmp_path, alternating_bags(vector_bag, [{"all": 3}] * 4))
    assert source_summary(records) == "Found 4 cases and 12 vectors, and stored them all."


def test_many_reasons_still_add_up():
    reasons = [f"cut short (at byte {n})" for n in range(20)] + list("abcdefghij")
    left_out = [LeftOut("photo", "p", "row 2", reason) for reason in reasons]
    _, *lines = usage_summary({"photo": 1}, "used", left_out, "list.csv").splitlines()
    assert (lines[0], lines[-1]) == ("  20 photos: cut short", "  3 photos: other reasons")
    assert sum(int(line.split()[0]) for line in lines) == 30


def test_a_source_of_empty_cases_is_refused(tmp_path):
    with pytest.raises(InputError, match="no labelled case"):
        records_of(tmp_path, [Bag("1", (("a",),)), Bag("2", (("b",),))])
