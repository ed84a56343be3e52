import numpy as np
import pytest
from scipy import special
from sklearn.metrics import f1_score

from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.calibration.policy.thresholds import (
    UNREACHABLE,
    Answers,
    accuracy_threshold,
)
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.tasks.several_labels import SeveralLabels, SigmoidCalibration
from tests.nested_mil_tf.calibration.builders import calibrate, calibration_set


def one_label_bags(random, count, temperature=1.0):
    """Returns scores, and labels drawn from the softmax of the scores over `temperature`."""
    logits = 3 * random.normal(size=(count, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    return (logits * temperature).astype(np.float32), np.eye(4, dtype=np.float32)[labels]


def several_label_bags(scales, offsets, count=6000):
    random = np.random.default_rng(0)
    scores = random.normal(size=(count, len(scales))).astype(np.float32)
    chances = special.expit(scores * scales + offsets)
    return scores, (random.random(scores.shape) < chances).astype(np.float32)


def fitted(scores, targets, multi_label=False, target=0.95, known=None):
    task = (SeveralLabels if multi_label else OneLabel)(range(targets.shape[1]))
    truth = Truth(targets, np.ones_like(targets) if known is None else known)
    every_class = np.eye(task.outputs)
    cases = calibration_set(scores, None, truth, Truth(every_class, every_class))
    return calibrate(task, cases, target_accuracy=target)


@pytest.mark.parametrize("temperature", [0.2, 1, 6])
def test_a_known_temperature_is_recovered(temperature):
    calibration = fitted(*one_label_bags(np.random.default_rng(0), 5000, temperature))
    np.testing.assert_allclose(calibration.scales, 1 / temperature, rtol=0.05)


def test_each_labels_scale_and_offset_are_recovered():
    scales, offsets = [1.0, 3.0, 2.0], [0.5, -2.0, 0.0]
    calibration = fitted(*several_label_bags(scales, offsets), multi_label=True)
    np.testing.assert_allclose(calibration.scales, scales, rtol=0.1)
    np.testing.assert_allclose(calibration.offsets, offsets, atol=0.15)


def test_unsure_labels_do_not_sway_the_fit():
    scores, targets = several_label_bags([2.0, 2.0], [0.0, 0.0], count=300)
    known = ((np.arange(300) % 3 > 0)[:, None] | (targets > 0)).astype(np.float32)
    swayed = np.where(known > 0, scores, 9).astype(np.float32)
    first, second = (fitted(each, targets, True, 0.9, known) for each in (scores, swayed))
    np.testing.assert_allclose(first.scales + first.offsets, second.scales + second.offsets)
    assert first.thresholds == second.thresholds


def test_thresholds_give_the_best_f1_where_that_beats_a_guess():
    scores, targets = several_label_bags([3.0, 1.5], [1.0, -3.0], count=1500)
    calibration = fitted(scores, targets, multi_label=True)
    probabilities = calibration.estimates(scores, None)
    for true, stated, chosen in zip(
        targets.T, probabilities.T, calibration.thresholds, strict=True
    ):
        best = max(f1_score(true, stated >= other) for other in np.arange(0.1, 1, 0.1))
        assert f1_score(true, stated >= chosen) >= best - 1e-3


def test_confidence_is_that_of_the_least_sure_label():
    calibration = SigmoidCalibration([1.0] * 3, [0.0] * 3, [0.5, 0.3, 0.5], [])
    given, confidence, *_ = calibration.decide(np.array([[0.9, 0.2, 0.1], [0.7, 0.4, 0.0]]))
    assert given.tolist() == [[True, False, False], [True, True, False]]
    np.testing.assert_allclose(confidence, [0.8, 0.4], rtol=1e-6)


def test_unflagged_answers_reach_the_target_on_fresh_bags():
    random = np.random.default_rng(0)
    scores, targets = one_label_bags(random, 20_000, temperature=2)
    right = scores.argmax(axis=1) == targets.argmax(axis=1)
    accuracies, shares = [], []
    for _ in range(50):
        calibration = fitted(*one_label_bags(random, 500, temperature=2), target=0.9)
        unflagged = calibration.estimates(scores, None).max(1) >= calibration.rule.review_below
        accuracies.append(right[unflagged].mean())
        shares.append(unflagged.mean())
    assert right.mean() < 0.85
    assert np.mean(np.array(accuracies) >= 0.9) >= 0.8
    assert np.median(shares) > 0.4


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("count", [0, 1, 20])
def test_few_held_out_bags_flag_everything_even_when_all_are_right(count, multi_label):
    targets = np.eye(2, dtype=np.float32)[np.arange(count) % 2]
    calibration = fitted(8 * targets - 4, targets, multi_label)
    assert calibration.rule.review_below == UNREACHABLE
    assert calibration.estimates(np.array([[4.0, -4.0]]), None).max() < 0.9999


def test_the_threshold_never_parts_equally_confident_answers():
    confidence = np.repeat([0.9, 0.8], 100)
    assert (
        accuracy_threshold(Answers(confidence, np.arange(200) < 150, np.arange(200)), 0.95) == 0.9
    )


def test_bag_losses_are_log_losses_at_the_true_temperature():
    scores, targets = one_label_bags(np.random.default_rng(0), 5000, temperature=3)
    losses = OneLabel(range(4)).bag_losses(scores, Truth(targets, np.ones_like(targets)))
    expected = -special.log_softmax(scores / 3, axis=1)[targets > 0]
    np.testing.assert_allclose(losses, expected, rtol=0.05, atol=0.02)
