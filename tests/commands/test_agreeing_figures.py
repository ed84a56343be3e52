"""A run with two targets, of which one is blank in the test: every command tells one story."""

import html
import json
import re
import shutil
from functools import partial

import pandas as pd
import pytest

import nested_mil_tf as mil
from tests.commands import samples
from tests.commands.samples import (
    LABELS_AND_COSTS,
    LINEAR_PROBE,
    labels_and_costs,
    read_rows,
    run_as_printed,
    write_rows,
)
from tests.nested_mil_tf.reports.read_page import text, words
from tf_records.records import Records

COUNT = samples.LABELLED_COST_COUNT
TEST_COUNT = samples.LABELLED_COST_TEST_COUNT


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Returns a folder with two runs: `strict` flags every cost, and `loose` next to none."""
    folder = tmp_path_factory.mktemp("blank target")
    source = labels_and_costs(folder / "cases.csv", "cost")
    for name, tolerance in (("loose", "500"), ("strict", "1")):
        options = mil.TrainOptions(**LINEAR_PROBE, target_accuracy=0.8, tolerance=tolerance)
        mil.fit(source, folder / name, LABELS_AND_COSTS, options)
    return folder


def test_fit_reports_on_the_target_that_has_test_cases(folder):
    metrics = json.loads((folder / "loose" / "metrics.json").read_text())
    assert (list(metrics["targets"]), metrics["untested_targets"]) == (["label"], ["cost"])
    assert metrics["targets"]["label"]["bags"] == TEST_COUNT
    assert metrics["targets"]["label"]["accuracy"] > 0.9
    assert metrics["promise_verdict"] == "too few to tell"
    opening = text((folder / "loose" / "report.html").read_text(), "opening")
    assert "no test case with a recorded cost" in opening
    assert "Have a person check cost" in opening


def test_the_first_target_may_be_the_blank_one(folder, tmp_path):
    mil.records(
        labels_and_costs(tmp_path / "cases.csv", "label"), tmp_path / "records", LABELS_AND_COSTS
    )
    run, records = shutil.copytree(folder / "loose", tmp_path / "run"), tmp_path / "records"
    for found in (mil.evaluate(run, records=records), mil.compare(run, run, records=records)):
        assert (list(found["targets"]), found["untested_targets"]) == (["cost"], ["label"])
    for page in ("report.html", "comparison.html"):
        assert "no test case with a recorded label" in words((run / page).read_text())
    assert mil.audit(run, records=records)["bags"] == COUNT


def test_the_report_compare_and_predict_let_the_same_cases_through(folder, tmp_path, caplog):
    caplog.set_level("INFO", "nested_mil_tf")
    old, new = folder / "loose", folder / "strict"
    test = pd.read_csv(folder / "cases.csv").tail(TEST_COUNT)[["bag_id", "x", "y"]]
    passing = [int((~mil.load(run).predict(test)["review"]).sum()) for run in (old, new)]
    assert passing[0] > TEST_COUNT / 2 and passing[1] == 0
    reports = [json.loads((run / "metrics.json").read_text()) for run in (old, new)]
    assert [report["unflagged_bags"] for report in reports] == passing
    assert "cost causes the most reviews" in words((new / "report.html").read_text())

    caplog.clear()
    found = mil.compare(old, new, out=tmp_path)
    assert [found["old_unflagged_bags"], found["new_unflagged_bags"]] == passing
    assert found["old_unflagged_accuracy"] == reports[0]["unflagged_right_in_all"]
    assert (found["recommendation"], found["new_review_share"]) == ("keep the old model", 1)
    label = found["targets"]["label"]
    for side, report in zip(("old", "new"), reports, strict=True):
        reported = report["targets"]["label"]
        assert 1 - label[f"{side}_review_share"] == pytest.approx(reported["unflagged_share"])
        assert label[f"{side}_unflagged_accuracy"] == reported["unflagged_accuracy"]
        assert label[f"{side}_promise"] == reported["promise"]
    page = (tmp_path / "comparison.html").read_text()
    assert "<h1>Keep the old model</h1>" in page
    for message in (words(page), caplog.text):
        assert message.count("What to do next: keep the old model.") == 1
        assert re.findall(r"(\d+) without a person, and the new one 0", message) == [
            str(passing[0])
        ]


def test_cases_of_a_new_class_that_pass_count_against_the_promise(folder, tmp_path):
    records = shutil.copytree(folder / "loose" / "records", tmp_path / "records")
    changed = [{"bag_id": f"c{number}", "label": "ring"} for number in range(COUNT - 20, COUNT)]
    mil.records(write_rows(tmp_path / "week.csv", changed), records, append=True)
    run = folder / "loose"
    label = mil.evaluate(run, records=records, out=tmp_path)["targets"]["label"]
    assert label["bags_of_new_classes"] == 20
    assert label["unflagged_accuracy"] == label["promise"]["right"] < 0.6
    assert label["promise"]["verdict"] == "broken"
    right = round(label["accuracy"] * TEST_COUNT)
    assert f"right about {right} of {TEST_COUNT} cases" in words(
        (tmp_path / "report.html").read_text()
    )
    found = mil.compare(run, run, records=records, out=tmp_path)
    assert found["recommendation"] == "review every case"
    assert found["targets"]["label"]["old_promise"] == label["promise"]


def test_the_audits_page_and_its_command_correct_a_label(folder, tmp_path, caplog):
    caplog.set_level("INFO", "nested_mil_tf")
    run = shutil.copytree(folder / "loose", tmp_path / "my run")
    counts = mil.audit(run, records=run / "records")
    page = (run / "audit.html").read_text()
    assert counts["conflicting_copies"] == 1
    assert re.search("c000 .*Recorded ?disc c001 .*Recorded ?box", text(page, "conflicting_copies"))
    assert re.search("c000 .*Recorded ?disc The model says ?box", text(page, "suspect_label"))
    assert "Truth" not in page
    command = html.unescape(re.search('id="command"><code>(.*?)</code>', page)[1])
    assert command in caplog.text

    rows = read_rows(run / "corrections.csv")
    assert {row["label"] for row in rows} == {row["cost"] for row in rows} == {""}
    typed = [row | {"label": "box"} if row["bag_id"] == "c000" else row for row in rows]
    write_rows(run / "corrections.csv", typed)
    run_as_printed(command)
    assert Records(str(run / "records")).entries[0].targets == (("box",), 500)
    assert mil.audit(run, records=run / "records")["conflicting_copies"] == 0


@pytest.mark.parametrize("name", ["audit.csv", "comparison.csv"])
def test_a_table_with_a_column_of_the_users_is_left_alone(folder, tmp_path, name):
    run = shutil.copytree(folder / "loose", tmp_path / "run")
    command = partial(mil.audit, run) if name == "audit.csv" else partial(mil.compare, run, run)
    command()
    pd.read_csv(run / name).assign(notes="ask Ann").to_csv(run / name, index=False)
    with pytest.raises(mil.InputError, match="left alone"):
        command()
    assert "notes" in pd.read_csv(run / name)


@pytest.mark.slow
def test_in_folds_a_target_flags_the_cases_that_lack_its_truth(tmp_path):
    source = labels_and_costs(tmp_path / "cases.csv", "cost", blank_count=COUNT // 2)
    pd.read_csv(source).drop(columns="split").to_csv(source, index=False)
    options = mil.TrainOptions(**LINEAR_PROBE, target_accuracy=0.8, tolerance="1", folds=2)
    mil.fit(source, tmp_path / "run", LABELS_AND_COSTS, options)
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert (metrics["split"], metrics["bags"], metrics["unflagged_bags"]) == ("folds", COUNT, 0)
    assert metrics["targets"]["label"]["unflagged_share"] > 0.5
