"""`forget`: afterwards no file holds anything of the case, and everything else still works."""

import shutil
import struct
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf.inference.held_out import load_held_out
from nested_mil_tf.reports.results import load_folds
from nested_mil_tf.review.reuse.thumbnail import Thumbnail
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.seen_cases import same_cases
from tests.commands import team
from tests.commands.samples import read_rows, write_rows
from tf_records import storage
from tf_records.records import Records

GONE = [3, 4, 17, 41]
IDS = [f"claim{number:03d}x" for number in GONE]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Records of three revisions, with a run on the first and one on the last, and a memory."""
    folder = tmp_path_factory.mktemp("made")
    data, work = folder / "data", folder / "work"
    rows = [row for number in range(40) for row in team.claim(data, number)]
    rows.append(rows[6] | {"path": data / "claim003x_lost.jpg"})
    rows[8:10] = [row | {"damage": "crack"} for row in rows[8:10]]  # So that `audit` lists it.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NESTED_MIL_CACHE", str(work / "cache"))
        source = write_rows(data / "first.csv", rows)
        mil.records(source, work / "records", team.READING, memory=work / "seen")
        mil.train(work / "records", work / "first", replace(team.TRAINING, folds=2))
        new = team.claims(data, range(40, 44))
        copied = shutil.copy(data / "claim041x_front.jpg", data / "copy.jpg")
        row = {"bag_id": "copy", "sub_bag": "front", "path": copied, "garage": "Ace"}
        copy = write_rows(data / "copy.csv", [row])
        for source in (new, copy):
            mil.predict(source, data / "out.csv", run=work / "first", memory=work / "seen")
        with team.reviewers(work / "seen", "Ann") as (ann,):
            while case := ann.next():
                if case["id"] == "copy":
                    ann.name = "Bo"  # Ann's tab keeps it open.
                else:
                    ann.decide(case, "crack", "77", note=f"about {case['id']}")
        mil.records(work / "seen", work / "records", append=True)
        fixes = [{"bag_id": case, "cost": 5} for case in (IDS[0], "claim005x")]
        mil.records(write_rows(data / "fixes.csv", fixes), work / "records", append=True)
        mil.inspect(work / "records")
        mil.train(work / "records", work / "second", team.TRAINING)
        for run in ("first", "second"):
            mil.evaluate(work / run)
            mil.audit(work / run)
        mil.compare(work / "first", work / "second")
    return folder


@pytest.fixture
def work(made, tmp_path, monkeypatch):
    copy = shutil.copytree(made / "work", tmp_path / "work")
    monkeypatch.setenv("NESTED_MIL_CACHE", str(copy / "cache"))
    return copy


def forget_everywhere(work, ids=IDS):
    runs = [work / "first", work / "second"]
    mil.forget(work / "seen", ids, records=work / "records", run=runs)


def traces(records):
    """Returns bytes that only the forgotten cases have."""
    found = [f"{word}{number:03d}x".encode() for word in ("claim", "garage") for number in GONE]
    found.append(struct.pack("<d", records.entries[records.positions[IDS[2]]].targets[1]))
    for case in IDS[:3]:  # The last one's photos are the copy's too.
        entry = records.entries[records.positions[case]]
        found += [digest.encode() for digest in entry.photo_hashes]
        for photo in records.read_entry(entry).photos:
            found += [photo.content[-200:], Thumbnail.decode(photo.content).jpeg()[-200:]]
    return found


def files_with(folder, wanted):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [path.name for path in files if any(trace in path.read_bytes() for trace in wanted)]


def other_cases(records):
    """Returns all that the records have of each case that stays."""
    return {entry.id: records.read_entry(entry) for entry in records.entries if entry.id not in IDS}


def cached_bytes(work):
    return sum(path.stat().st_size for path in work.glob("cache/packs/*"))


def test_no_file_holds_anything_of_them_and_the_rest_is_as_it_was(work, made, caplog):
    before = Records(str(work / "records"))
    wanted = traces(before)
    kept = [other_cases(before), other_cases(RunFolder(str(work / "first")).records())]
    assert {"memory.sqlite", "pictures.bin", "rejections.csv"} <= set(files_with(work, wanted))
    cache_size = cached_bytes(work)

    forget_everywhere(work)
    assert files_with(work, wanted) == []
    assert not list(work.rglob("*.html")) + list(work.rglob("*.png"))
    assert 0.85 < cached_bytes(work) / cache_size < 0.95
    assert "have learnt from these cases" in caplog.text
    now = [Records(str(work / "records")), RunFolder(str(work / "first")).records()]
    assert [other_cases(records) for records in now] == kept
    assert [len(records.entries) for records in now] == [40, 37]
    mil.history(work / "seen", work / "history.csv", "copy")
    assert read_rows(work / "history.csv")[0]["reused_from"] == "(forgotten)"

    again = team.claims(work.parent / "again", [3, 5], bag_id="again", garage="Ace")
    mil.predict(again, work / "out.csv", run=work / "second", memory=work / "seen", explain=True)
    reused = [row for row in read_rows(work / "out.evidence.csv") if row["kind"] == "reused_photo"]
    assert {row["label"] for row in reused} == {"claim005x"}
    mil.inspect(work / "records")
    mil.records(team.claims(work.parent / "later", [50]), work / "records", append=True)
    mil.train(work / "records", work / "third", team.TRAINING)
    for run in ("first", "second"):
        mil.evaluate(work / run)
        mil.audit(work / run)
        mil.compare(work / run, work / "third")
    assert files_with(work, [trace for trace in wanted if trace.startswith(b"garage")]) == []


@pytest.mark.parametrize("gives_run", [False, True])
def test_a_runs_stored_scores_stay_with_their_cases(work, gives_run):
    def scores_by_id():
        run = RunFolder(str(work / "first"))
        records = run.records()
        position_now = same_cases(run, records)
        held_out = load_held_out(run.targets[0], "").tagged
        scores = {
            records.entries[position_now[bag]].id: row.tolist()
            for bag, row in zip(held_out.bags, held_out.scores, strict=True)
            if bag in position_now
        }
        for fold in load_folds(run.targets[0], records.by_target[0]):
            for bag, row in zip(fold.bags, fold.estimates, strict=True):
                scores[records.entries[bag].id, "fold"] = row.tolist()
        return scores

    expected = {key: row for key, row in scores_by_id().items() if np.ravel(key)[0] not in IDS}
    for case in IDS:
        mil.forget(bag_ids=case, records=work / "records", run=[work / "first"] * gives_run)
    assert scores_by_id() == expected


def test_a_forget_that_is_killed_at_any_step_loses_nothing_and_can_be_finished(
    made, tmp_path, monkeypatch
):
    before = Records(str(made / "work" / "records"))
    wanted, kept = traces(before), other_cases(before)
    replace_file = storage.move
    for allowed in range(100):
        records = shutil.copytree(made / "work" / "records", tmp_path / str(allowed))
        left = iter(range(allowed))

        def replace_until_killed(*paths, left=left):
            if next(left, None) is None:
                raise KeyboardInterrupt
            replace_file(*paths)

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(storage, "move", replace_until_killed)
            mil.forget(bag_ids=IDS, records=records)
            break
        assert other_cases(Records(str(records))) == kept
        if files_with(records, wanted):
            mil.forget(bag_ids=IDS, records=records)
        assert files_with(records, wanted) == []
        assert other_cases(Records(str(records))) == kept
    assert 5 < allowed < 99


def test_a_mistake_forgets_nothing(work):
    content = {path: storage.read_bytes(path) for path in storage.files_under(str(work))}
    with pytest.raises(mil.InputError, match="no case 'claim3x', so none is forgotten"):
        forget_everywhere(work, [*IDS, "claim3x"])
    with pytest.raises(mil.InputError, match="holds no memory"):
        mil.forget(work / "sean", IDS, records=work / "records")
    with pytest.raises(mil.InputError, match="every case of"):
        forget_everywhere(work, list(Records(str(work / "records")).positions))
    assert content == {path: storage.read_bytes(path) for path in storage.files_under(str(work))}
