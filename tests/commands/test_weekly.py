"""A run beside records that have grown: evaluating, training again, and comparing."""

import json
import shutil
from types import SimpleNamespace

import pytest

import nested_mil_tf as mil
from tests.commands import samples
from tests.commands.samples import read_rows, write_rows
from tests.tf_records.builders import noise_photo


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The old run knows neither blue nor the side."""
    folder = tmp_path_factory.mktemp("weekly")
    rows, records = read_rows(samples.claims(folder, bags=120)), folder / "records"
    first = [row for row in rows if row["label"] != "blue" and row["sub_bag"] == "front"]
    options = mil.TrainOptions(recipe="quick", epochs=8, **samples.FROZEN)
    mil.records(write_rows(folder / "first.csv", first), records)
    mil.train(records, folder / "may", options)
    metrics = mil.evaluate(folder / "may")
    mil.records(folder / "manifest.csv", records, append=True)
    mil.train(records, folder / "june", options)
    return SimpleNamespace(old=folder / "may", new=folder / "june", metrics=metrics, rows=rows)


def test_an_earlier_run_still_evaluates_and_says_what_it_saw(runs, tmp_path):
    report = (runs.old / "report.html").read_bytes()
    assert mil.evaluate(runs.old, out=tmp_path / "again") == runs.metrics
    assert (runs.old / "report.html").read_bytes() == report
    page = (tmp_path / "again" / "report.html").read_text()
    assert "<bdi>may</bdi></strong>, trained 20" in page and "first.csv" in page
    seen = json.loads((runs.old / "seen_cases.json").read_text())
    assert set(seen) == {
        row["bag_id"] for row in runs.rows if row["label"] != "blue" and row["split"] != "test"
    }


@pytest.mark.slow
def test_an_earlier_run_is_wrong_about_a_new_class_and_goes_without_a_new_view(runs, tmp_path):
    metrics = mil.evaluate(runs.old, records=runs.old.parent / "records", out=tmp_path)
    assert (metrics["bags"], metrics["bags_of_new_classes"]) == (24, 8)
    assert metrics["accuracy"] == pytest.approx(runs.metrics["accuracy"] * 16 / 24)
    assert "has not learnt" in (tmp_path / "report.html").read_text()


def test_an_audit_after_an_append_keeps_the_held_out_answers(runs, tmp_path):
    run, records = (
        shutil.copytree(runs.old.parent / name, tmp_path / name) for name in ("may", "records")
    )
    roof = {"bag_id": "000 roof", "sub_bag": "roof", "path": tmp_path / "r.png", "label": "red"}
    roof["path"].write_bytes(noise_photo("roof").content)
    spoilt = {"bag_id": "012", "sub_bag": "", "path": "", "label": "green"}
    mil.records(write_rows(tmp_path / "week.csv", [roof, spoilt]), records, append=True)
    counts = mil.audit(run, records=records)
    changed = {
        row["bag_id"]
        for row in runs.rows
        if row["label"] != "blue" and row["sub_bag"] == "side" and row["split"] != "test"
    }
    assert (counts["judged_in_training"], counts["bags_of_new_classes"]) == (len(changed), 40)
    suspects = [row for row in read_rows(run / "audit.csv") if row["kind"] == "suspect_label"]
    assert [row["bag_id"] for row in suspects] == ["012"]


def test_someone_elses_report_is_left_alone(runs, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(mil.InputError, match="did not write it"):
        mil.evaluate(runs.old, out=tmp_path)


@pytest.mark.slow
def test_learning_a_new_class_is_better_and_forgetting_it_is_worse(runs, tmp_path):
    found = mil.compare(runs.old, runs.new)
    assert (found["verdict"], found["bags"], found["better"], found["worse"]) == (
        "better",
        24,
        8,
        0,
    )
    assert found["change"] == pytest.approx(1 / 3)
    changed = [row for row in read_rows(runs.new / "comparison.csv") if row["change"] == "better"]
    assert {(row["truth"], row["new"]) for row in changed} == {("blue", "blue")}
    assert "The new model is better" in (runs.new / "comparison.html").read_text()
    assert mil.compare(runs.new, runs.old, out=tmp_path)["verdict"] == "worse"


@pytest.mark.slow
def test_cases_that_a_run_was_trained_on_are_left_out_in_any_records(runs, tmp_path):
    shutil.copytree(
        runs.old.parent, tmp_path / "data", ignore=shutil.ignore_patterns("may", "june")
    )
    swapped = [row | {"split": "test" if row["bag_id"] < "030" else "train"} for row in runs.rows]
    mil.records(write_rows(tmp_path / "data" / "m.csv", swapped), tmp_path / "records")
    found = mil.compare(runs.new, runs.new, records=tmp_path / "records", out=tmp_path)
    assert (found["verdict"], found["bags"], found["seen_bags"]) == ("too close to tell", 6, 24)
