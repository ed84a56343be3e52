import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nested_mil_tf as mil
from tests.commands import samples
from tests.commands.samples import read_rows, write_rows
from tests.tf_records.builders import alternating_bags, records_of, source_of, vector_bag
from tf_records import storage
from tf_records.records import Records
from tf_records.splitting.outlines import BagOutline
from tf_records.splitting.splits import added_splits, assign_splits
from tf_records.writing.appending import append_records
from tf_records.writing.destination import locked_records


@pytest.fixture
def week(tmp_path):
    """Records of the first 40 cases, whose splits were made; and the rows of all 60."""
    rows = read_rows(samples.claims(tmp_path))
    for row in rows:
        del row["split"]
        row["age"] = f"{int(row['bag_id']) / 8:.3f}"
    first = write_rows(tmp_path / "first.csv", [row for row in rows if row["bag_id"] < "040"])
    mil.records(first, tmp_path / "records", mil.SourceOptions(input_columns=("age",)))
    return rows


def append(tmp_path, rows, overwrite=False, **options):
    source = write_rows(tmp_path / "more.csv", rows)
    reading = mil.SourceOptions(**options)
    mil.records(source, tmp_path / "records", reading, append=True, overwrite=overwrite)
    return Records(str(tmp_path / "records"))


def contents(records):
    bags = records.read_all(np.arange(len(records.entries)))
    return {
        entry.id: (
            entry.split,
            bag.targets[0],
            entry.columns,
            [(p.sub_bag, p.content) for p in bag.photos],
        )
        for entry, bag in zip(records.entries, bags, strict=True)
    }


def test_appending_gives_what_writing_all_at_once_gives_and_touches_no_shard(week, tmp_path):
    before = Records(str(tmp_path / "records"))
    shards = {path: path.stat().st_mtime_ns for path in tmp_path.glob("records/*.tfrecord")}
    append(tmp_path, [row for row in week if "040" <= row["bag_id"] < "050"])
    grown = append(tmp_path, [row for row in week if row["bag_id"] >= "050"])
    options = mil.SourceOptions(input_columns=("age",))
    mil.records(write_rows(tmp_path / "all.csv", week), tmp_path / "whole", options)
    assert contents(grown) == contents(Records(str(tmp_path / "whole")))
    assert shards == {path: path.stat().st_mtime_ns for path in shards}
    assert contents(Records(grown.folder, before.info.fingerprint)) == contents(before)

    mil.records(tmp_path / "first.csv", tmp_path / "records", options, overwrite=True)
    assert not list(tmp_path.glob("records/added*"))


def test_a_replaced_case_keeps_its_split_and_may_bring_a_class_and_a_view(week, tmp_path, caplog):
    before = contents(Records(str(tmp_path / "records")))
    case = next(name for name, stored in before.items() if stored[0] == "validation")
    again = {"bag_id": case, "sub_bag": "Roof", "path": "1_0.png", "label": "RED", "age": ""}
    new = again | {"bag_id": "new", "label": "hail"}
    rows = [again | {"split": "test"}, new | {"split": "", "path": "2_0.png"}]
    with pytest.raises(mil.InputError, match=f"wholly other photos .* '{case}'.*--overwrite"):
        append(tmp_path, rows)
    records = append(tmp_path, rows, overwrite=True)
    after = contents(records)
    assert after.pop(case)[:3] == ("validation", ("red",), {})
    assert after.pop("new")[:2] == (before["002"][0], ("hail",))
    assert after == {name: stored for name, stored in before.items() if name != case}
    assert records.schema.target.classes == ("blue", "green", "red", "hail")
    assert records.schema.sub_bags == ("front", "roof", "side")
    assert "keep their earlier split" in caplog.text


def test_a_table_without_paths_corrects_only_targets(week, tmp_path):
    before = contents(Records(str(tmp_path / "records")))
    rows = [{"bag_id": "003", "verdict": "blue"}, {"bag_id": "004", "verdict": ""}]
    split, _, *rest = before["003"]
    assert contents(append(tmp_path, rows, label_column="verdict")) == before | {
        "003": (split, ("blue",), *rest)
    }


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"path": "1_0.png", "label": "red|blue", "age": 1}, "has a case with several labels"),
        ({"path": "1_0.png", "label": "red"}, "'age'"),
        ({"path": "gone.png", "label": "red", "age": 1}, "1 of 1 photos can't be used"),
        ({"label": "red"}, "the records have no case 'x'"),
    ],
)
def test_what_does_not_fit_is_refused_and_changes_nothing(week, tmp_path, row, expected):
    names = storage.names_in(str(tmp_path / "records"))
    with pytest.raises(mil.InputError, match=expected):
        append(tmp_path, [{"bag_id": "x", **row}])
    assert storage.names_in(str(tmp_path / "records")) == names


def test_a_stop_at_any_move_loses_nothing_and_the_append_can_be_repeated(
    week, tmp_path, monkeypatch
):
    before, move = contents(Records(str(tmp_path / "records"))), storage.move
    for allowed in itertools.count():
        moves = iter(range(allowed))

        def stopping(source, target, moves=moves):
            if next(moves, None) is None:
                raise KeyboardInterrupt
            move(source, target)

        monkeypatch.setattr(storage, "move", stopping)
        try:
            records = append(tmp_path, [row for row in week if row["bag_id"] >= "040"])
            break
        except KeyboardInterrupt:
            now = contents(Records(str(tmp_path / "records")))
            assert {name: now[name] for name in before} == before and len(now) in (40, 60)
    assert allowed > 4 and len(contents(records)) == 60


@pytest.mark.parametrize("seed", range(10))
def test_no_earlier_bag_moves_and_no_group_is_parted(seed):
    random = np.random.default_rng(seed)
    bags = [
        BagOutline(str(n), ((str(random.integers(3)),),), None, str(random.integers(40)))
        for n in range(90)
    ]
    first = assign_splits(bags[:60])
    earlier = [BagOutline(bag.id, bag.targets, first[bag.id], bag.group) for bag in bags[:60]]
    splits = first | added_splits(bags[50:], earlier, makes_test=True)
    assert all(splits[name] == split for name, split in first.items())
    assert len({(bag.group, splits[bag.id]) for bag in bags}) == len({bag.group for bag in bags})


def test_an_append_reads_each_index_once_and_returns_what_it_stored(tmp_path, monkeypatch):
    bags = alternating_bags(vector_bag, [{"all": 1}] * 9)
    folder = records_of(tmp_path, bags[:3]).folder

    def append_bags(cases):
        with locked_records(folder) as earlier:
            return append_records(source_of(cases), earlier, 0, None, False, {}, None, {}).records

    append_bags(bags[3:6])
    paths, read_bytes = [], storage.read_bytes
    monkeypatch.setattr(storage, "read_bytes", lambda path: paths.append(path) or read_bytes(path))
    grown = append_bags([replace(bags[4], targets=(("b",),)), *bags[6:]])
    indexes = [Path(path).name for path in paths if path.endswith(".jsonl")]
    assert indexes == ["index.jsonl", "added-1.index.jsonl"]
    stored = Records(folder)
    assert (grown.entries, grown.revisions) == (stored.entries, stored.revisions)


def test_a_target_that_comes_later_is_unknown_for_the_earlier_cases(desk, caplog):
    desk.write(desk.rows(range(4)))
    grades = [{"bag_id": "c0", "grade": "x"}, {"bag_id": "c1", "grade": "y"}]
    desk.append(grades, label_column="label,grade")
    cases = desk.append([{"bag_id": "c2", "grade": "z"}])
    assert [case.targets[1] for case in cases.values()] == [("x",), ("y",), ("z",), None]
    assert [view.schema.target.classes for view in desk.records.by_target] == [
        ("a", "b"),
        ("x", "y", "z"),
    ]
    assert "New classes of 'grade': 'z'." in caplog.text
    first = Records(str(desk.out), desk.records.revisions[0].info.fingerprint)
    assert first.entries[0].targets == (("a",),)


def test_a_table_format_that_comes_again_is_remembered_once(desk):
    desk.write(desk.rows(range(4)), view_columns=("path",))
    desk.append(desk.rows(range(4, 6)), view_columns=("path",))
    assert desk.records.schema.table_formats == ({"view_columns": ["path"]},)
