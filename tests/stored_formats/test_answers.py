"""What earlier releases stored must open, whole, and give the answers that it gave then."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

import nested_mil_tf as mil
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands.samples import read_rows
from tests.stored_formats.examples import (
    EXPORTED,
    EXPORTED_LIGHT,
    FINISHED,
    RESUMED_TOLERANCE,
    SOLVED_AGAIN_TOLERANCE,
    STORED,
    TOLERANCE,
    UNFINISHED,
    assert_same_table,
    estimates,
    slow_except,
)
from tf_records.records import Records

EVERYDAY = ("v1/ensemble", "v1/windows", "v1/paper", "v2/photos_amount", "v2/vectors_ordered")
WITH_TRAINING_ROWS = [
    name for name in FINISHED if name < "v3" and any((STORED / name).glob("run/model/stack-*"))
]


@pytest.mark.parametrize("name", slow_except(FINISHED, *EVERYDAY))
def test_a_run_gives_its_stored_answers_and_evidence(example):
    example.assert_stored_answers()


@pytest.mark.parametrize("name", slow_except(EXPORTED, "v1/resnet", "v2/vectors_amount"))
def test_an_export_gives_its_stored_answers_and_evidence(example):
    example.assert_stored_answers("saved_model")


@pytest.mark.parametrize("name", slow_except(EXPORTED_LIGHT, "v3/two_targets"))
def test_a_light_export_gives_its_stored_answers_and_evidence(example):
    example.assert_stored_answers("lite")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["v3/two_targets"])
def test_a_memory_still_finds_the_photos_that_it_holds(example):
    memory, week = shutil.copytree(STORED / "v3/memory", "memory"), STORED / "v3/week"
    mil.predict(week / "again.csv", "again.csv", run=example.run, memory=memory)
    assert_same_table(read_rows("again.csv"), read_rows(week / "again_answers.csv"), TOLERANCE)


@pytest.mark.parametrize("name", WITH_TRAINING_ROWS)
def test_a_run_that_holds_training_rows_is_not_exported(example):
    command = r"nested-mil train --records=\S+records --run=\S+run-new --recipe="
    with pytest.raises(mil.InputError, match=f"run was trained by an earlier .* {command}"):
        mil.export(example.run, "new_export")
    assert not Path("new_export").exists()


@pytest.mark.parametrize(
    ("name", "target"),
    [("v2/vectors_one_label", "target_accuracy"), ("v2/vectors_amount", "interval_share")],
)
def test_another_target_changes_no_stored_answer(example, target):
    mil.predict(example.source / "cases.csv", "aimed.csv", run=example.run, **{target: 0.6})
    stored = estimates(example.folder / "predictions.csv")
    assert estimates("aimed.csv") == pytest.approx(stored, abs=1e-4)


@pytest.mark.parametrize(
    "name",
    slow_except([name for name in FINISHED if name not in WITH_TRAINING_ROWS], "v1/nested_vectors"),
)
def test_a_new_export_of_a_run_gives_its_stored_answers_and_evidence(example):
    mil.export(example.run, example.folder / "saved_model")
    example.assert_stored_answers("saved_model")


@pytest.mark.parametrize("name", slow_except(FINISHED, "v1/vectors"))
def test_a_run_and_its_records_give_the_stored_metrics(example):
    stored = json.loads((example.folder / "metrics.json").read_text())
    assert_holds(mil.evaluate(example.run, split="test"), stored)


@pytest.mark.parametrize("name", slow_except(FINISHED, "v1/vectors"))
def test_training_a_finished_run_again_changes_no_answer(example):
    example.resume()
    example.assert_stored_answers()


@pytest.mark.parametrize("name", slow_except(UNFINISHED, "v1/stopped_quick"))
def test_an_unfinished_run_ends_with_the_answers_that_its_release_reached(example, name):
    example.resume()
    tolerance = SOLVED_AGAIN_TOLERANCE if name == "v3/stopped_auto" else RESUMED_TOLERANCE
    assert example.change_in_scores() < tolerance


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/**/contents.jsonl")), ids=lambda p: p.parent.name
)
def test_records_hold_what_they_held(path):
    records = Records(str(path.with_name("records")))
    stored = [json.loads(line) for line in path.read_text().splitlines()]
    for position, (entry, then) in enumerate(zip(records.entries, stored, strict=True)):
        now = as_listed_then(entry, records.schema)
        assert {name: now[name] for name in then} == then
        assert len(records.read(position).instance_sub_bags) == sum(then["counts"].values())


def as_listed_then(entry, schema):
    """Returns an entry's fields in the form of contents.jsonl, with its first target inlined."""
    listed = json.loads(json.dumps(asdict(entry)))
    first, *others = listed["targets"]
    has_amount = schema.targets[0].amount is not None
    listed["labels"] = None if has_amount else first
    listed["value"] = first if has_amount else None
    named = zip(schema.target_names[1:], others, strict=True)
    listed["further"] = {name: value for name, value in named if value is not None}
    return listed


def assert_holds(now, then):
    """Later releases may add metrics."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for part, value in zip(now, then, strict=True):
            assert_holds(part, value)
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=1e-5, abs=1e-3)
    else:
        assert now == then


@pytest.mark.parametrize("name", slow_except(FINISHED, "v1/ensemble", "v2/photos_amount"))
def test_a_case_can_be_forgotten_by_a_run_and_its_records(example, name):
    run = RunFolder(str(example.run))
    before = run.records()
    gone = before.entries[before.labelled("train", "validation")[1]]
    others = [before.read_entry(entry).id for entry in before.entries if entry is not gone]
    mil.forget(bag_ids=gone.id, records=before.folder, run=example.run)
    after = run.records()
    assert [after.read_entry(entry).id for entry in after.entries] == others
    assert gone.id not in Records(before.folder).positions
    assert mil.evaluate(example.run)["model_id"] == run.model_id
    if name >= "v2":
        assert mil.audit(example.run)["bags"] == len(others)
        assert f",{gone.id}," not in (example.run / "audit.csv").read_text()
