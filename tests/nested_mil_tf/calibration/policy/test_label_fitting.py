"""The promises, in short runs of the benchmarks' simulations, and the rules against NumPy."""

import numpy as np
import pytest
from scipy import special, stats

import nested_mil_tf as mil
from benchmarks import promises
from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.calibration.policy.thresholds import recall_threshold
from nested_mil_tf.calibration.statistics import binomial_tail, wilson_interval
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.tasks.several_labels import SeveralLabels
from tests.nested_mil_tf.calibration.builders import calibrate, calibration_set

CLASSES = ["dent", "crack", "none"]


@pytest.mark.parametrize(
    ("name", "runs", "low", "high"),
    [
        ("Groups of 5: a false target is certified", 200, 0, 0.1),
        ("Groups of 10: a false target is certified", 200, 0, 0.1),
        ("Drift, forward folds: the target is missed", 5, 0, 0.2),
        ("Drift, random folds: the target is missed", 5, 0.6, 1),
        ("The promise holds for 5,000 spot checks: an alarm", 20, 0, 0.05),
    ],
)
def test_a_simulated_rate(name, runs, low, high):
    assert low <= promises.rate(name, runs) <= high


def test_copies_of_a_case_are_no_further_evidence():
    right = np.arange(50) % 7 > 0
    assert wilson_interval(right.repeat(4), np.arange(200) // 4) == pytest.approx(
        wilson_interval(right, np.arange(50))
    )
    assert binomial_tail(47 / 50, 50, 0.9) == pytest.approx(stats.binom.sf(46, 50, 0.9))


def test_a_recall_is_seldom_missed_and_needs_enough_cases():
    random, unnamed = np.random.default_rng(0), np.zeros(80, bool)
    thresholds = [
        recall_threshold(random.random(80), unnamed, np.arange(80), 0.9) for _ in range(500)
    ]
    assert 0.02 < np.mean(np.array(thresholds) > 0.1) <= 0.1
    assert recall_threshold(np.ones(80), ~unnamed, np.arange(80) // 4, 0.9) == 0


def calibrated(task, shares=(1, 1, 1), **flags):
    random = np.random.default_rng(0)
    scores = (2 * random.normal(size=(600, 3)) + np.log(shares)).astype(np.float32)
    targets = np.array(
        [random.multinomial(1, row) for row in special.softmax(scores.astype(float), 1)], "f4"
    )
    truth = Truth(targets, np.ones_like(targets))
    calibration = calibrate(task, calibration_set(scores, None, truth, truth), **flags)
    estimates = calibration.estimates(scores, None)
    return calibration, estimates, calibration.decide(estimates)


@pytest.mark.parametrize(
    "typed",
    [
        "truth,answer,cost\ncrack,*,20\n*,*,2.5\n*,review,1\n",
        "Our costs;;\n\nTruth;Answer;Cost\nCrack;*;20\n*;*;2,5\n*;Review;1\n",
    ],
)
def test_costs_give_the_cheapest_answer_and_flag(tmp_path, typed):
    (path := tmp_path / "costs.csv").write_text(typed)
    _, estimates, (given, _, unsure, _) = calibrated(OneLabel(CLASSES), costs=str(path))
    expected = estimates @ [[0, 2.5, 2.5], [20, 0, 20], [2.5, 2.5, 0]]
    np.testing.assert_array_equal(given.argmax(axis=1), expected.argmin(axis=1))
    np.testing.assert_array_equal(unsure, expected.min(axis=1) > 1)

    _, estimates, (given, _, unsure, _) = calibrated(SeveralLabels(CLASSES), costs=str(path))
    without, with_it = estimates * [2.5, 20, 2.5], (1 - estimates) * 2.5
    np.testing.assert_array_equal(given, with_it < without)
    np.testing.assert_array_equal(unsure, np.minimum(without, with_it).sum(axis=1) > 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("*,*,1", "no cost for a review"),
        ("*,review,1\ncrack,*,3", "no cost for answering 'crack' for 'dent'"),
        ("*,review,1\ncrak,*,3", "row 3.* is 'crak'"),
        ("*,review,1\n*,*,-3", "cost of 0 or more"),
        ("*,review,1\n*,review,2", "another cost"),
    ],
)
def test_a_table_of_costs_that_leaves_a_doubt_is_refused(tmp_path, rows, message):
    (path := tmp_path / "costs.csv").write_text(f"truth,answer,cost\n{rows}\n")
    with pytest.raises(mil.InputError, match=message):
        OneLabel(CLASSES).read_policy(ReviewPolicy(costs=path))


def test_a_share_flags_the_least_sure_and_leaves_room_for_a_recall():
    _, _, (_, confidence, unsure, _) = calibrated(OneLabel(CLASSES), review_share=0.3)
    assert abs(unsure.mean() - 0.3) < 0.03 and confidence[unsure].max() <= confidence[~unsure].min()
    flags = {"review_share": 0.5, "target_recall": ["crack:90%"]}
    calibration, _, (_, _, unsure, _) = calibrated(OneLabel(CLASSES), **flags)
    assert abs(unsure.mean() - 0.5) < 0.03 and calibration.rule.outlook.missed["crack"] < 0.1


def test_the_default_target_halves_the_mistakes_of_a_guess():
    calibration = calibrated(OneLabel(CLASSES), shares=(1, 1, 400))[0]
    assert calibration.rule.target_accuracy == pytest.approx(
        (1 + max(calibration.prior)) / 2, abs=1e-3
    )
    assert calibration.rule.target_accuracy > 0.96 and calibration.rule.ladder[-1][0] > max(
        calibration.prior
    )
