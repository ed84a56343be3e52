import html
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from nested_mil_tf.calibration.policy.thresholds import UNREACHABLE
from nested_mil_tf.prediction.evidence import Evidence
from nested_mil_tf.reports.evaluate.command import _SIGN_OF_FILE
from nested_mil_tf.reports.evaluate.evaluation import Mistake
from nested_mil_tf.reports.metrics import cross_validated_metrics, input_worth
from nested_mil_tf.reports.results import right_bags
from tests.nested_mil_tf.builders import model_without_members, with_target
from tests.nested_mil_tf.reports.builders import (
    LEADERBOARD,
    photo,
    scored,
    two_classes,
)
from tests.nested_mil_tf.reports.read_page import drawn, element, pictures, table, text
from tf_records.bag import Bag, Vectors
from tf_records.tables.earlier_outputs import checked_output_paths

AWKWARD = ("<b>&", "$1 or $2 {{ x }}", "傷あり", "خدش")


def random_results(records, classes, bags, sub_bags=1, multi_label=False):
    random = np.random.default_rng(0)
    targets = np.eye(len(classes))[np.arange(bags) % len(classes)]
    odds = np.exp(random.normal(4 * targets - 3, 1.5))
    probabilities = odds / (1 + odds if multi_label else odds.sum(axis=1, keepdims=True))
    present = random.random((bags, sub_bags)) < 0.7
    return scored(records, classes, targets, probabilities, present, multi_label=multi_label)


def near(points):
    return pytest.approx(np.array(points), abs=1e-3)


def test_headline(report, records):
    page = report(*two_classes(records, unsure=(4, 3)), largest_class_baseline=0.4)
    assert text(page, "accuracy") == "Accuracy 80.0% 95% interval: 58.4% to 91.9%."
    assert "40.0%" in text(page, "baseline")
    assert "65.0% 13 of 20 answers. Of those, 92.3%" in text(page, "unflagged")
    assert not re.search('id="(seen|unfinished|no-better|views)"', page)


def test_says_when_the_target_cannot_be_had(report, records):
    page = report(*two_classes(records, threshold=UNREACHABLE))
    assert "The 90% target can't be had" in text(page, "target")
    assert 'id="target"' not in report(*two_classes(records))


def test_gives_reasons_for_doubt(report, records):
    page = report(*two_classes(records), {}, seen_in_training=True, protocol="paper")
    assert "flatter" in text(page, "seen")
    assert "not finished" in text(page, "unfinished")
    assert "not clearly better" in text(page, "no-better")
    assert "fills and samples" in text(page, "protocol")
    assert "cases 'bag0' (train) and 'bag2' (test)" in text(page, "warnings")


def test_one_mistake_in_thousands_is_not_rounded_away(report, records):
    assert "Accuracy 99.9%" in text(report(*two_classes(records, (5000, 1), (0, 0))), "accuracy")


def test_cross_validation(report, records):
    model, first = two_classes(records, (4, 1), (0, 0))
    folds = cross_validated_metrics([first, two_classes(records, (3, 2), (0, 0))[1]], model)
    page = report(*two_classes(records, (7, 3), (0, 0)), split="folds", **folds)
    assert "2 folds" in text(page, "scope")
    assert re.search("70.0%.*deviation 10.0 points", text(page, "accuracy"))
    page = report(model, first, cross_validation=folds)
    assert "was 70.0%, with a standard deviation of 10.0" in text(page, "cross-validation")


def test_views(report, records):
    present = np.repeat([[1, 1, 1], [1, 0, 1], [0, 0, 1]], [12, 5, 3], axis=0)
    hiding = {
        "view0": {"bags": 12, "accuracy": 1.0, "drop": 0.0},
        "view1": {"bags": 12, "accuracy": 0.75, "drop": 0.25},
    }
    page = report(*two_classes(records, present=present), hiding_each_sub_bag=hiding)
    assert table(page, "configurations") == [
        ["None missing", "12", "100% 75.7% to 100%", "100%"],
        ["Without view1", "5", "60.0% 23.1% to 88.2%", "20.0%"],
        ["Only view2", "3", "0% 0% to 56.2%", "0%"],
    ]
    fall = "\N{MINUS SIGN}25.0"
    assert table(page, "worth") == [["view1", "75.0%", fall], ["view0", "100%", "0.0"]]


def test_photos_and_columns(report, records):
    model, results = two_classes(records)
    both, flipped = results.estimates, results.estimates[:, ::-1]
    inputs = input_worth(results, model, flipped, results.targets, {"a": both, "<b>": flipped})
    assert 'id="inputs"' not in report(model, results)
    page = report(model, results, inputs=inputs)
    assert [row[:2] for row in table(page, "inputs")] == [
        ["Photos alone", "25.0%"],
        ["Columns alone", "100%"],
        ["Both", "75.0%"],
    ]
    assert table(page, "worth") == [["<b>", "25.0%", "\N{MINUS SIGN}50.0"], ["a", "75.0%", "0.0"]]


def test_mistake_shows_its_columns_as_text_and_the_views_given(report, records):
    columns = {"age": "3", "<b>": "<script>{{ x }}"}
    evidence = [
        Evidence("dent", "column", "age", effect=0.01),
        Evidence("dent", "column", "<b>", effect=-0.2),
    ]
    tagged = [Evidence("dent", "photo", "view1", 0, 0.1)]
    mistakes = [
        Mistake(12, Bag("no photos", (("crack",),), columns=columns), evidence),
        Mistake(12, Bag("no tags", (("crack",),), (photo("untagged", 0),)), tagged),
    ]
    page = report(*two_classes(records, present=np.ones((20, 2))), mistakes=mistakes)
    said = text(page, "mistakes")
    assert "<b> <script>{{ x }} \N{MINUS SIGN}20.0 age 3 +1.0" in said and "<script" not in page
    assert "view1" in said and "untagged" not in said


def test_ordered_classes_keep_their_order(report, records):
    truth, given = np.eye(3)[[0, 0, 1, 1, 2, 2]], np.eye(3)[[0, 0, 1, 2, 0, 0]]
    model, results = scored(records, ["low", "mid", "high"], truth, given)
    page = report(model_without_members(with_target(model.schema, task="ordered")), results)
    assert [row[0] for row in table(page, "per-class")] == ["low", "mid", "high"]
    assert [row[0] for row in table(page, "matrix")] == ["low", "mid", "high"]
    assert re.search("0.83 .* class: 0.67. 66.7% were within one step", text(page, "steps"))


def test_classes_and_confusion(report, records):
    page = report(*two_classes(records))
    assert table(page, "per-class") == [
        ["crack", "5", "0%", "\N{EN DASH}", "20.0%"],
        ["dent", "15", "100%", "75.0%", "0%"],
    ]
    assert table(page, "matrix") == [["dent", "15", ""], ["crack", "5", ""]]
    assert "crack taken for dent: 5 cases" in text(page, "confusion")


def test_confidence_charts(report, records):
    page = report(*two_classes(records, (8, 2), (0, 10)))
    assert drawn(page, "Calibration")[1] == near([[0.6, 0], [0.9, 0.8]])
    line, flag = drawn(page, "Accuracy against coverage")
    assert line == near([[0, 0.8], [0.5, 0.8], [1, 0.4]])
    assert flag == near([[0.5, 0.8]])
    assert re.search("off by 35.0 points.*below 80.0%", text(page, "confidence"))


def test_multi_label(report, records):
    targets = [[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 0]]
    probabilities = [[0.9, 0.1, 0], [0.7, 0.9, 0], [0.4, 0.8, 0], [0.1, 0.2, 0]]
    page = report(*scored(records, ["cat", "dog", "yak"], targets, probabilities, multi_label=True))
    assert "91.7%" in text(page, "mean-ap")
    assert "All labels right 50.0%" in text(page, "accuracy")
    assert table(page, "per-class")[0] == ["cat", "2", "83.3%", "50.0%", "50.0%", "0%"]
    assert text(page, "absent").endswith("yak.")
    line, threshold = drawn(page, "cat", 110, 90)
    assert line == near([[1, 0.5], [1, 2 / 3], [0.5, 0.5], [0.5, 1], [0, 1]])
    assert threshold == near([[0.5, 0.5]])


def test_no_label_in_any_bag(report, records):
    page = report(*scored(records, ["cat"], [[0], [0]], [[0.1], [0.2]], multi_label=True))
    assert "\N{EN DASH}" in text(page, "mean-ap")
    assert "made no mistakes" in text(page, "mistakes")


def test_training(report, records):
    epochs = [
        {"train/loss": 1.0, "validation/score": score, "validation/accuracy": accuracy}
        for score, accuracy in [(-3, 0.2), (-2, 0.5), (-1, 0.9), (-2, 0.8), (-3, 0.7)]
    ]
    phases = [{"name": "head", "validation": {"score": -1, "accuracy": 0.9}, "epochs": epochs}]
    page = report(*two_classes(records), {"leaderboard": LEADERBOARD, "phases": phases})
    assert table(page, "leaderboard")[0] == ["resnet18", "40", "90.0%", "0.250"]
    line, kept = drawn(page, "head: validation")
    assert line[:, 1] == near([0.2, 0.5, 0.9, 0.8, 0.7])
    assert kept == near([line[2]])


def test_training_without_validation(report, records):
    training = {
        "leaderboard": [{"candidate": "vgg16", "held_out_bags": 0, "score": 0.0}],
        "phases": [
            {"name": "head", "validation": {}, "epochs": [{"train/loss": 0.0}]},
            {"name": "skipped", "validation": {}, "epochs": []},
        ],
    }
    page = report(*two_classes(records), training)
    assert table(page, "leaderboard") == [["vgg16", "0", "\N{EN DASH}", "\N{EN DASH}"]]
    assert element(page, "training").count("<svg") == 1


def test_mistake_shows_the_photos_that_mattered(report, records):
    bag = Bag("007", (("crack",),), tuple(photo("view0", 20 * index) for index in range(9)))
    evidence = [Evidence("dent", "photo", "view0", index, index / 100) for index in range(9)]
    page = report(*two_classes(records), mistakes=[Mistake(12, bag, evidence)])
    said = text(page, "mistakes")
    assert re.search(r"007 Not flagged Answered ?dent 90.0% ?Truth ?crack 10.0%", said)
    assert "+3.0 +4.0 +5.0 +6.0 +7.0 +8.0 6 of 9 photos" in said
    assert [one.mean() for one in pictures(page)] == pytest.approx(range(60, 180, 20), abs=2)


def test_only_the_wrong_labels_region_is_drawn(report, records):
    model, results = scored(records, ["cat", "dog"], [[1, 0]], [[0.9, 0.7]], multi_label=True)
    evidence = [
        Evidence("cat", "region", "all", 0, corners=(0.1, 0.1, 0.9, 0.4)),
        Evidence("dog", "region", "all", 0, corners=(0.1, 0.6, 0.9, 0.9)),
    ]
    page = report(
        model, results, mistakes=[Mistake(0, Bag("a", (("cat",),), (photo("all", 0),)), evidence)]
    )
    left, right = np.split(pictures(page)[0][..., 0], 2, axis=1)
    assert left.max() < 30 < right.max()
    assert "where it saw dog" in text(page, "mistakes")


@pytest.mark.parametrize("evidence", [[], [Evidence("dent", "vector", "all", 2)]])
def test_mistake_on_features(report, records, evidence):
    bag = Bag("a", (("crack",),), vectors=(Vectors("all", np.zeros((3, 2), np.float32)),))
    page = report(*two_classes(records), mistakes=[Mistake(19, bag, evidence)])
    assert "Flagged for review" in text(page, "mistakes")
    assert ("instance 3 for dent" in text(page, "mistakes")) == bool(evidence)
    assert not pictures(page)


@pytest.mark.parametrize("multi_label", [False, True])
def test_names_stay_text_and_nothing_is_fetched(report, records, multi_label):
    model, results = random_results(records, AWKWARD, 40, 3, multi_label)
    model = replace(model, schema=replace(model.schema, sub_bags=AWKWARD[:3]))
    bag = Bag("<b>&", ((),), (photo("<b>&", 0),))
    page = report(
        model, results, mistakes=[Mistake(np.argmin(right_bags(model, results)), bag, [])]
    )
    assert {row[0] for row in table(page, "per-class")} == set(AWKWARD)
    assert not re.search(r'<b>|<script|<link|url\(|@import|(src|href)="(?!data:|#)', page)


@pytest.mark.parametrize(
    ("multi_label", "said"), [(False, "40 of 510 classes"), (True, "Only the 100 commonest")]
)
def test_large_results_are_cut_and_say_so(report, records, multi_label, said):
    page = report(
        *random_results(records, [f"c{index}" for index in range(510)], 520, 16, multi_label)
    )
    assert said in text(page, "curves" if multi_label else "confusion")
    assert "weakest 500 of 510" in text(page, "classes")
    rows = table(page, "configurations")
    assert len(rows) == 31 and "rarer combinations" in rows[-1][0]
    assert sum(int(row[1]) for row in rows) == 520
    assert len(page) < 1_000_000


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
@pytest.mark.parametrize(("count", "multi_label"), [(28, False), (80, True)])
def test_page_does_not_scroll_sideways(report, records, tmp_path, count, multi_label):
    classes = [*AWKWARD, *(f"{'long_' * 20}{index}" for index in range(count - len(AWKWARD)))]
    model, results = random_results(records, classes, 300, 4, multi_label)
    bag = Bag("x" * 200, ((),), (photo("view0", 0),))
    page = report(
        model, results, mistakes=[Mistake(np.argmin(right_bags(model, results)), bag, [])]
    )
    # Frames, because Chromium's window can't be as narrow as a phone.
    unfolded = html.escape(page.replace("<details>", "<details open>"))
    frames = "".join(f'<iframe width={w} srcdoc="{unfolded}"></iframe>' for w in (320, 700, 1280))
    measure = """onload = () => document.title = [...document.querySelectorAll("iframe")]
        .map(f => f.contentDocument.documentElement).map(e => e.scrollWidth - e.clientWidth)"""
    framed = tmp_path / "framed.html"
    framed.write_text(f"<meta charset=utf-8>{frames}<script>{measure}</script>", encoding="utf-8")
    quiet = "gpu quic background-networking component-update sync"
    command = ["chromium", "--headless", "--no-first-run", f"--user-data-dir={tmp_path}/profile"]
    command += [f"--disable-{feature}" for feature in quiet.split()]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    shown = subprocess.check_output([*command, "--dump-dom", framed.as_uri()], timeout=120)
    assert b"<title>0,0,0</title>" in shown


def test_a_class_without_cases_is_named_and_flatters_no_balanced_accuracy(report, records):
    model, results = two_classes(records, (20, 0), (0, 0))
    first = results.targets[:, 0] > 0
    page = report(model, type(results)(*(array[first] for array in vars(results).values())))
    assert "No case here is of" in text(page, "untested")
    assert "counted equally" not in text(page, "classes")


def test_evaluate_knows_its_own_page_and_so_may_replace_it(report, records, tmp_path):
    report(*two_classes(records))
    assert str(tmp_path / "report.html") in checked_output_paths(str(tmp_path), _SIGN_OF_FILE)
