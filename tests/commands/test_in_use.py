"""Rules for review, ranks, spot checks, dates and the memory, through the commands."""

import re
import shutil
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.inference.held_out import load_held_out
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.policy_changes import model_with_policy
from nested_mil_tf.reports.spot_checks import promise_in_use
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands import samples
from tests.commands.samples import LINEAR_PROBE, STORED, only_target, read_rows, write_rows
from tests.nested_mil_tf.review.photos import scene
from tf_records.records import Records


def drifting(folder, numbers, turns=True):
    """Writes a case a day, and returns the table of features and that of cases.

    The first feature tells the class. If it `turns`, the second takes over from case 400 on.
    """
    random, features, cases = np.random.default_rng(numbers[0]), [], []
    for n in numbers:
        values = random.normal(size=3)
        values[int(turns and n >= 400)] += 4 * (n % 2) - 2
        features.append({"bag_id": f"c{n}", **dict(zip("xyz", values, strict=True))})
        cases.append(
            {"bag_id": f"c{n}", "label": "ab"[n % 2], "day": date(2025, 1, 1) + timedelta(n)}
        )
    source = write_rows(folder / "features.csv", features)
    return source, str(write_rows(folder / "cases.csv", cases))


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steady")
    source, cases = drifting(folder, range(600), turns=False)
    mil.records(source, folder / "records", mil.SourceOptions(cases=cases, input_columns=("day",)))
    mil.train(folder / "records", folder / "run", mil.TrainOptions(**LINEAR_PROBE))
    return folder


def test_each_rule_changes_a_finished_run_and_ranks_follow_the_flags(steady, tmp_path, caplog):
    caplog.set_level("INFO", "nested_mil_tf")
    assert only_target(steady / "run").training()["drifting_column"] is None
    options = mil.SourceOptions(cases=str(steady / "cases.csv"))
    answers = mil.load(steady / "run", review_share=0.2).predict(steady / "features.csv", options)
    # The other reasons take about 2% of the cases first.
    assert re.search("8[1-3]% of the held-out answers are sure enough", caplog.text)
    assert abs(answers["review"].mean() - 0.2) < 0.05
    assert answers.sort_values("review_rank")["review"].is_monotonic_decreasing
    assert sorted(answers["review_rank"]) == list(range(1, 601))
    assert 15 < answers["spot_check"].sum() < 45

    (costs := tmp_path / "costs.csv").write_text("truth,answer,cost\nb,a,30\na,b,4\n*,review,1\n")
    paid = mil.evaluate(steady / "run", costs=costs, split="all", out=tmp_path)["cost_a_case"]
    assert paid.pop("model") < min(paid.values())
    assert "Review no case" in (tmp_path / "report.html").read_text()
    with pytest.raises(mil.InputError, match="both say what to flag"):
        mil.evaluate(steady / "run", costs=costs, target_accuracy=0.9)


@pytest.mark.parametrize("has_labels_first", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_spot_checks_that_break_a_models_promise_raise_its_own_alarm(
    steady, tmp_path, has_labels_first
):
    records = shutil.copytree(steady / "records", tmp_path / "records")
    source, cases = drifting(tmp_path, range(1000, 1300))
    if has_labels_first:
        mil.records(source, records, mil.SourceOptions(cases=cases), append=True)
    model_id = RunFolder(str(steady / "run")).model_id
    weeks = [
        {"predicted_on": "2026-12-01", "answered_by": "model-earlier", "model_answer": "a"},
        {"predicted_on": "2027-01-06", "answered_by": model_id},
        {"predicted_on": "2027-01-13", "answered_by": model_id, "model_answer": "a"},
    ]
    passed = {"spot_check": "true", "review": "false", "promised": 0.95}
    rows = [
        row | passed | {"model_answer": row["label"]} | weeks[number // 100]
        for number, row in enumerate(read_rows(cases))
    ]
    reviewed = write_rows(tmp_path / "reviewed.csv", rows)
    mil.records(source, records, mil.SourceOptions(cases=str(reviewed)), append=True)
    in_use = mil.evaluate(steady / "run", records=records, out=tmp_path / "out")["promise_in_use"]
    assert {week: figures["right"] for week, figures in in_use["weeks"].items()} == {
        "2027-01-04": 1,
        "2027-01-11": 0.5,
    }
    assert in_use["alarm"] == "2027-01-11"
    assert "The promise was broken" in (tmp_path / "out" / "report.html").read_text()

    (model,) = load_model(RunFolder(str(steady / "run"))).targets
    assert promise_in_use(replace(model, id="model-next"), Records(str(records))) is None


def test_a_version_3_run_takes_the_spot_checks_without_a_model_that_came_after_it(tmp_path):
    folder = shutil.copytree(STORED / "v3/sources/two_targets/records", tmp_path / "records")
    week = shutil.copytree(STORED / "v3/week", tmp_path / "week")
    passed = (week / "reviewed.csv").read_text().replace('"true","true"', '"true","false"')
    (week / "reviewed.csv").write_text(passed.replace('\n"1', '\n"new 1'))
    mil.records(week / "reviewed.csv", folder, append=True)
    records = Records(str(folder)).by_target[0]
    model = load_model(RunFolder(str(STORED / "v3/two_targets/run"))).targets[0]
    assert promise_in_use(model, records)["bags"] == 7
    assert promise_in_use(replace(model, trained_on=records.info), records) is None
    assert promise_in_use(replace(model, claims_unnamed_spot_checks=False), records) is None


def test_later_cases_that_are_harder_are_noticed_without_a_flag(tmp_path, caplog):
    source, cases = drifting(tmp_path, range(600))
    mil.records(
        source, tmp_path / "records", mil.SourceOptions(cases=cases, input_columns=("day",))
    )
    mil.train(tmp_path / "records", tmp_path / "run", mil.TrainOptions(**LINEAR_PROBE))
    assert "Later cases are clearly harder, by the column 'day'" in caplog.text
    held_out, _ = load_held_out(only_target(tmp_path / "run"), "")
    entries = Records(str(tmp_path / "records")).entries
    assert min(int(entries[bag].id[1:]) for bag in held_out.evidence().bags) > 300
    mil.evaluate(tmp_path / "run")
    assert 'id="periods"' in (tmp_path / "run" / "report.html").read_text()


def test_untagged_photos_pass_only_by_what_such_cases_got(tmp_path):
    """Both views show the same things, and the class is in which shows which."""
    samples.claims(tmp_path, 6)
    rows = [
        {"bag_id": n, "sub_bag": view, "path": f"{(n + offset) % 2}_0.png", "label": "ab"[n % 2]}
        for n in range(100)
        for offset, view in enumerate(("left", "right"))
    ]
    mil.records(write_rows(tmp_path / "swapped.csv", rows), tmp_path / "records")
    mil.train(
        tmp_path / "records", tmp_path / "run", mil.TrainOptions(recipe="quick", **samples.FROZEN)
    )
    policy = ReviewPolicy(target_accuracy=0.9)
    [model] = model_with_policy(RunFolder(str(tmp_path / "run")), policy).targets
    assert model.calibration.rule.outlook.share > 0.5
    assert model.untagged_calibration.rule.outlook.share == 0
    both = [*rows[:2], *(row | {"sub_bag": ""} for row in rows[2:4])]
    answers = mil.load(tmp_path / "run", target_accuracy=0.6).predict(
        write_rows(tmp_path / "new.csv", both)
    )
    assert ["low_confidence" in reasons for reasons in answers["review_reason"]] == [False, True]


def test_a_photo_from_last_week_is_remembered_by_an_export(nested, tmp_path):
    scene(np.random.default_rng(1)).save(tmp_path / "sent.jpg")
    for name, reused_from in (("first", ""), ("second", "first")):
        source = write_rows(
            tmp_path / "week.csv", [{"bag_id": name, "sub_bag": "front", "path": "sent.jpg"}]
        )
        mil.predict(
            source, tmp_path / "out.csv", saved_model=nested.export, memory=tmp_path / "memory"
        )
        assert read_rows(tmp_path / "out.csv")[0]["reused_from"] == reused_from
