import numpy as np
import pytest

from nested_mil_tf.reports.compare.paired import paired_interval, verdict_on


def verdict(changes, groups=None, lower_is_better=False):
    interval = paired_interval(np.array(changes, float), groups or range(len(changes)))
    return verdict_on(interval, lower_is_better)


def test_few_changes_prove_nothing_as_by_the_exact_sign_test():
    assert verdict([0] * 300) == verdict([1] * 5 + [0] * 300) == "too close to tell"
    assert verdict([1] * 6 + [0] * 300) == "better"
    assert verdict([1] * 6 + [0] * 300, lower_is_better=True) == "worse"


def test_the_cases_of_one_group_count_once():
    assert verdict([1] * 20 + [0] * 80, [0] * 20 + list(range(1, 81))) == "too close to tell"


@pytest.mark.parametrize(("cases", "gain"), [(30, 0.0), (300, 0.0), (300, 0.05)])
def test_the_interval_covers_the_true_change(cases, gain):
    random, chances = np.random.default_rng(0), [0.05, 0.9 - gain, 0.05 + gain]
    draws = random.choice([-1.0, 0.0, 1.0], (400, cases), p=chances)
    low, high = np.transpose([paired_interval(changes, range(cases)) for changes in draws])
    assert np.mean((low <= gain) & (gain <= high)) >= 0.93


def test_no_change_on_a_few_cases_is_no_proof_of_none():
    low, high = paired_interval(np.zeros(30), range(30))
    assert low < -0.05 and high > 0.05
