"""The alarm: its bound on false alarms, and its power."""

import numpy as np
import pytest

from benchmarks import promises
from nested_mil_tf.calibration.alarm import first_alarm


def test_it_rings_when_the_sum_over_all_bets_reaches_twenty():
    right = np.random.default_rng(0).random(400) < 0.87
    fallen = 0.95 - np.array([[0.02], [0.03], [0.05], [0.1]])
    gains = np.where(right, fallen / 0.95, (1 - fallen) / 0.05)
    reserves = np.append(1, 0.7 * 1000 / (1000 + np.arange(1, 401)))

    def stake(count):
        since_each_start = np.cumprod(gains[:, :count][:, ::-1], axis=1)[:, ::-1]
        return reserves[count] - np.diff(reserves)[:count] @ since_each_start.mean(axis=0)

    expected = next(count - 1 for count in range(1, 401) if stake(count) >= 20)
    assert first_alarm(right, np.full(400, 0.95)) == expected


@pytest.mark.parametrize("group_size", [1, 4])
def test_promises_that_are_only_just_kept_seldom_ring(group_size):
    random, rang = np.random.default_rng(0), []
    for _ in range(100):
        promised = random.choice([0.05, 0.6, 0.9, 0.999], 300)
        right = random.binomial(group_size, promised) / group_size
        rang.append(first_alarm(right, promised) is not None)
    assert np.mean(rang) <= 0.05


@pytest.mark.parametrize(
    ("before", "fall", "within", "least"), [(0, 0.03, 1000, 0.85), (2000, 0.1, 300, 0.9)]
)
def test_a_small_fall_and_a_late_one_are_found(before, fall, within, least):
    assert np.mean(promises.alarm_delays(before, fall, within, runs=40) <= within) >= least


def test_no_spot_checks_raise_no_alarm():
    assert first_alarm(np.zeros(0), np.zeros(0)) is None
