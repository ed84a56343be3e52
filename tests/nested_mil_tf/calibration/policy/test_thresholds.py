import numpy as np
import pytest

from nested_mil_tf.calibration.policy.label_fitting import accuracy_ladder
from nested_mil_tf.calibration.policy.thresholds import (
    RISK,
    UNREACHABLE,
    Answers,
    accuracy_threshold,
    more_cases_needed,
)


def alone(confidence, right):
    return Answers(confidence, right, np.arange(len(right)))


def threshold_for(confidence, right, target):
    return accuracy_threshold(alone(confidence, right), target)


@pytest.mark.parametrize("count", [60, 200, 924])
def test_a_target_that_cannot_be_had_is_seldom_certified(count):
    random = np.random.default_rng(0)
    thresholds = [
        threshold_for(random.beta(8, 0.5, count), random.random(count) < 0.949, 0.95)
        for _ in range(600)
    ]
    assert np.mean(np.array(thresholds) != UNREACHABLE) <= RISK


def test_the_threshold_is_seldom_too_low_where_accuracy_falls_with_confidence():
    """Confidences are true and even up to 1, so the accuracy above a threshold is halfway up."""
    random = np.random.default_rng(0)
    draws = [random.uniform(0.6, 1, 900) for _ in range(600)]
    thresholds = np.array(
        [threshold_for(drawn, random.random(900) < drawn, 0.9) for drawn in draws]
    )
    assert np.mean((thresholds + 1) / 2 < 0.9) <= RISK
    assert np.median(thresholds) < 0.87


def test_it_takes_45_right_answers_to_show_95_percent():
    passes = [threshold_for(np.full(n, 0.99), np.ones(n, bool), 0.95) <= 1 for n in (44, 45)]
    assert passes == [False, True]


def test_one_sure_mistake_is_no_cliff():
    confidence, right = np.linspace(1, 0.9, 400), np.arange(400) > 0
    assert threshold_for(confidence, right, 0.95) == pytest.approx(0.9)


def test_a_shortfall_names_a_target_and_a_number_of_cases_that_would_do():
    def answers(count):
        return np.full(count, 0.97), np.arange(count) % 40 > 0

    rungs = dict(accuracy_ladder(alone(*answers(80)), 0.95, baseline_accuracy=0.5))
    assert rungs == {0.97: 0, 0.95: 0, 0.93: 1}
    assert dict(accuracy_ladder(alone(*answers(80)), 0.965, baseline_accuracy=0.93)).keys() == {
        0.97,
        0.965,
        0.95,
    }
    assert (
        threshold_for(*answers(80 + more_cases_needed(alone(*answers(80)), 0.95) + 20), 0.95)
        == 0.97
    )
    assert more_cases_needed(alone(np.full(100, 0.9), np.arange(100) < 80), 0.95) is None
