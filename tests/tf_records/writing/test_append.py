import itertools

import numpy as np
import pytest

import nested_mil_tf as mil
from tests.commands import samples
from tests.commands.samples import read_rows, write_rows
from tf_records import storage
from tf_records.records import Records
from tf_records.splitting.splits import BagOutline, added_splits, assign_splits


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
            bag.labels,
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
    assert contents(Records(grown.folder, before.description.fingerprint)) == contents(before)

    mil.records(tmp_path / "first.csv", tmp_path / "records", options, overwrite=True)
    assert not list(tmp_path.glob("records/added*"))


def test_a_replaced_case_keeps_its_split_and_may_bring_a_class_and_a_view(week, tmp_path, caplog):
    before = contents(Records(str(tmp_path / "records")))
    case = next(name for name, own in before.items() if own[0] == "validation")
    again = {"bag_id": case, "sub_bag": "Roof", "path": "1_0.png", "label": "RED", "age": ""}
    new = again | {"bag_id": "new", "label": "hail"}
    rows = [again | {"split": "test"}, new | {"split": "", "path": "2_0.png"}]
    with pytest.raises(mil.InputError, match=f"wholly other photos .* '{case}'.*--overwrite"):
        append(tmp_path, rows)
    records = append(tmp_path, rows, overwrite=True)
    after = contents(records)
    assert after.pop(case)[:3] == ("validation", ("red",), {})
    assert after.pop("new")[:2] == (before["002"][0], ("hail",))
    assert after == {name: own for name, own in before.items() if name != case}
    assert records.description.classes == ["blue", "green", "red", "hail"]
    assert records.description.sub_bags == ["front", "roof", "side"]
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
        BagOutline(str(n), (str(random.integers(3)),), None, str(random.integers(40)))
        for n in range(90)
    ]
    first = assign_splits(bags[:60])
    earlier = [BagOutline(bag.id, bag.labels, first[bag.id], bag.group) for bag in bags[:60]]
    splits = first | added_splits(bags[50:], earlier, makes_test=True)
    assert all(splits[name] == split for name, split in first.items())
    assert len({(bag.group, splits[bag.id]) for bag in bags}) == len({bag.group for bag in bags})
