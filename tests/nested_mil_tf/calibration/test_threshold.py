import numpy as np
import pytest

from nested_mil_tf.calibration import threshold as bars_module
from nested_mil_tf.calibration.review_rule import ladder
from nested_mil_tf.calibration.threshold import REVIEW_EVERYTHING, RISK, Answers, more_cases


def alone(confidence, right):
    return Answers(confidence, right, np.arange(len(right)))


def review_bar(confidence, right, target):
    return bars_module.review_bar(alone(confidence, right), target)


@pytest.mark.parametrize("count", [60, 200, 924])
def test_a_target_that_cannot_be_had_is_seldom_certified(count):
    random = np.random.default_rng(0)
    bars = [
        review_bar(random.beta(8, 0.5, count), random.random(count) < 0.949, 0.95)
        for _ in range(600)
    ]
    assert np.mean(np.array(bars) != REVIEW_EVERYTHING) <= RISK


def test_the_bar_is_seldom_too_low_where_accuracy_falls_with_confidence():
    """With confidences spread evenly up to 1 and true, the accuracy above a bar is halfway up."""
    random = np.random.default_rng(0)
    draws = [random.uniform(0.6, 1, 900) for _ in range(600)]
    bars = np.array([review_bar(own, random.random(900) < own, 0.9) for own in draws])
    assert np.mean((bars + 1) / 2 < 0.9) <= RISK
    assert np.median(bars) < 0.87


def test_it_takes_45_right_answers_to_show_95_percent():
    passes = [review_bar(np.full(n, 0.99), np.ones(n, bool), 0.95) <= 1 for n in (44, 45)]
    assert passes == [False, True]


def test_one_sure_mistake_is_no_cliff():
    confidence, right = np.linspace(1, 0.9, 400), np.arange(400) > 0
    assert review_bar(confidence, right, 0.95) == pytest.approx(0.9)


def test_a_shortfall_names_a_target_and_a_number_of_cases_that_would_do():
    def answers(count):
        return np.full(count, 0.97), np.arange(count) % 40 > 0

    rungs = dict(ladder(alone(*answers(80)), 0.95, of_a_guess=0.5))
    assert rungs == {0.97: 0, 0.95: 0, 0.93: 1}
    assert dict(ladder(alone(*answers(80)), 0.965, of_a_guess=0.93)).keys() == {0.97, 0.965, 0.95}
    assert review_bar(*answers(80 + more_cases(alone(*answers(80)), 0.95) + 20), 0.95) == 0.97
    assert more_cases(alone(np.full(100, 0.9), np.arange(100) < 80), 0.95) is None
