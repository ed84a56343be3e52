"""No calibrated model loses to a constant answer, on its held-out cases or clearly on new ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from nested_mil_tf.calibration.amount_scale import AmountScale
from nested_mil_tf.calibration.calibration_set import ErrorCues, Truth
from nested_mil_tf.calibration.policy.review_policy import TargetPolicy
from nested_mil_tf.calibration.policy.thresholds import Answers, accuracy_threshold
from nested_mil_tf.tasks.amount import Amount
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.tasks.ordered import Ordered
from nested_mil_tf.tasks.several_labels import SeveralLabels
from tests.nested_mil_tf.calibration.builders import calibration_set

POLICY = TargetPolicy(target_accuracy=0.9)
RARE = 1 / np.arange(1, 41) ** 1.5
KINDS = {
    "one common class": (OneLabel, [0.93, 0.07]),
    "even classes": (OneLabel, [1 / 3] * 3),
    "many rare classes": (OneLabel, RARE / RARE.sum()),
    "ordered, with common ends": (Ordered, [0.42, 0.1, 0.1, 0.38]),
    "rare labels": (SeveralLabels, [0.9, 0.15, 0.1, 0.02]),
    "even labels": (SeveralLabels, [0.45, 0.4, 0.35]),
}


def cases(random, kind, shares, count, signal):
    """Returns scores that know nothing of the shares, and lean the wrong way."""
    if kind is SeveralLabels:
        targets = random.random((count, len(shares))) < shares
    else:
        stratified = np.searchsorted(np.cumsum(shares), (np.arange(count) + 0.5) / count)
        targets = np.eye(len(shares))[stratified]
    scores = signal * targets + random.normal(size=targets.shape) - shares
    return (2 * scores).astype(np.float32), Truth(1.0 * targets, np.ones(targets.shape))


def beside_baseline(task, calibration, scores, truth, error_cues=None):
    estimates = calibration.estimates(scores, error_cues)
    given = calibration.decide(estimates).given
    return estimates, *task.compare_with_baseline(calibration, estimates, given, truth)


def assert_no_worse(model, guess, margin):
    for name in model:
        sign = 1 if name in ("accuracy", "exact_match") else -1
        assert sign * (model[name] - guess[name]) >= -margin, (name, model, guess)


@pytest.mark.parametrize(("count", "signal"), [(6, 0), (40, 0), (400, 0), (400, 0.7), (400, 2.5)])
@pytest.mark.parametrize("name", KINDS)
def test_labels_keep_their_shares_and_never_lose(name, count, signal):
    (kind, shares), random = KINDS[name], np.random.default_rng(0)
    task = kind(range(len(shares)))
    held_out, trained_on, new = (
        cases(random, *KINDS[name], n, signal) for n in (count, 2000, 4000)
    )
    calibration = task.calibrate(
        calibration_set(held_out[0], None, held_out[1], trained_on[1]), POLICY
    )
    assert_no_worse(*beside_baseline(task, calibration, *held_out)[1:], margin=1e-5)
    if count < 10:  # So few can all be right by luck.
        return
    estimates, model, guess = beside_baseline(task, calibration, *new)
    assert_no_worse(model, guess, margin=0.02)
    np.testing.assert_allclose(estimates.mean(axis=0), shares, atol=0.05)
    if signal > 2:
        assert model["log_loss"] < 0.6 * guess["log_loss"]


def test_the_guess_is_the_best_constant_answer_of_training():
    targets = np.eye(3)[[0, 0, 0, 1, 1, 2, 2]]
    truth, entropy = Truth(targets, np.ones((7, 3))), special.entr([3 / 7, 2 / 7, 2 / 7]).sum()
    for task, expected in (
        (OneLabel("abc"), {"accuracy": 3 / 7, "log_loss": entropy}),
        (Ordered("abc"), {"mean_steps_off": 5 / 7, "log_loss": entropy}),
    ):
        calibration = task.calibrate(calibration_set(0 * targets, None, truth, truth), POLICY)
        assert (
            beside_baseline(task, calibration, 0 * targets, truth)[1:]
            == (pytest.approx(expected),) * 2
        )


def test_labels_that_exclude_each_other_are_not_all_withheld():
    random, task = np.random.default_rng(0), SeveralLabels(range(3))
    scores, truth = cases(random, OneLabel, [0.4, 0.3, 0.3], 300, signal=0)
    calibration = task.calibrate(calibration_set(scores, None, truth, truth), POLICY)
    assert (
        beside_baseline(task, calibration, scores, truth)[1]["exact_match"]
        >= truth.targets[:, 0].mean()
    )


def test_many_even_classes_keep_their_answers():
    random, task, targets = np.random.default_rng(0), OneLabel(range(60)), np.eye(60).repeat(5, 0)
    truth, scores = Truth(targets, 1 + 0 * targets), 3 * targets + random.normal(size=(300, 60))
    calibration = task.calibrate(
        calibration_set(scores.astype(np.float32), None, truth, truth), POLICY
    )
    assert np.ptp(calibration.offsets) == np.ptp(calibration.scales) == 0


def test_offsets_do_not_flatter_the_threshold_and_an_unfitted_model_keeps_its_answers():
    random, task, targets = np.random.default_rng(0), OneLabel(range(60)), np.eye(60).repeat(6, 0)
    scores = 3 * targets + random.normal(size=targets.shape) + 2 * random.normal(size=60)
    truth, scores = Truth(targets, 1 + 0 * targets), scores.astype(np.float32)
    held_out = calibration_set(scores, None, truth, truth), POLICY
    calibration = task.calibrate(*held_out)
    given, confidence, *_ = calibration.decide(calibration.estimates(scores, None))
    flattered = accuracy_threshold(
        Answers(confidence, task.is_right(given, truth), np.arange(360)), 0.9
    )
    assert flattered < calibration.rule.review_below
    assert task.apply_policy(calibration, *held_out) == calibration
    unfitted = replace(calibration, commonest=None)
    assert task.apply_policy(unfitted, *held_out).rule.review_below == flattered


@pytest.mark.parametrize(("count", "signal"), [(6, 0), (400, 0), (400, 0.3), (400, 2)])
@pytest.mark.parametrize("zeros", [0, 0.7])
def test_amounts_never_lose_to_the_median(zeros, count, signal):
    random = np.random.default_rng(0)
    hidden = random.normal(size=5000)
    amounts = np.exp(5 + hidden) * (special.ndtr(hidden) > zeros)
    task = Amount((), AmountScale.of(amounts))
    scores = (signal * hidden + random.normal(size=5000) + 0.5)[:, None]
    ones = np.ones((5000, 1))
    recorded, scaled = (Truth(a[:, None], ones) for a in (amounts, task.scale.scores(amounts)))

    def of(rows, truth):
        return scores[rows], truth.of_bags(rows), ErrorCues(ones[rows, 0], ones[rows])

    held_out_scores, truth, error_cues = of(np.arange(count), scaled)
    calibration = task.calibrate(
        calibration_set(held_out_scores, error_cues, truth, scaled), TargetPolicy()
    )
    assert_no_worse(
        *beside_baseline(task, calibration, *of(np.arange(count), recorded))[1:], margin=1e-3
    )
    _, model, guess = beside_baseline(task, calibration, *of(np.arange(count, 5000), recorded))
    assert guess[task.measure] == pytest.approx(np.abs(amounts - np.median(amounts))[count:].mean())
    assert model[task.measure] < (0.8 if signal > 1 else 1.01) * guess[task.measure]
