"""A share is counted on scores as sure as those of the served model."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.review_shares import flagged_shares
from nested_mil_tf.calibration.calibration_set import CalibrationSet, ErrorCues, Truth
from nested_mil_tf.calibration.out_of_fold import move_to_served
from nested_mil_tf.tasks.one_label import OneLabel
from tests.nested_mil_tf.calibration.builders import calibrate

TASK = OneLabel(("dent", "rust", "hole"))


def held_out(count, seed):
    random, bags = np.random.default_rng(seed), np.arange(count)
    targets = np.eye(3, dtype=np.float32)[random.integers(3, size=count)]
    scores = (2 * targets + random.normal(size=(count, 3))).astype(np.float32)
    truth, cues = (
        Truth(targets, np.ones_like(targets)),
        ErrorCues(np.ones(count), np.zeros((count, 0))),
    )
    folds = bags * 5 // count
    return CalibrationSet(bags, scores, cues, truth, folds, truth, bags, targets, bags >= 0)


def test_a_move_undoes_a_folds_scale_and_offset_but_not_what_both_know_by_heart():
    new, learnt = np.random.default_rng(0).normal(size=(2, 50, 3))
    by_fold, by_served = 0.5 * 4 * learnt + 1, 4 * learnt
    of_fold = 0.5 * new + 1
    assert of_fold + move_to_served(of_fold, by_fold, by_served) == pytest.approx(new)


def test_the_share_follows_the_served_model_and_the_promise_does_not():
    cases, new = held_out(600, seed=0), held_out(3000, seed=1)
    moved = replace(cases, served_moves=cases.scores)
    assert calibrate(TASK, moved) == calibrate(TASK, cases)
    calibration = calibrate(TASK, moved, review_share=0.3)
    decision = calibration.decide(calibration.estimates(2 * new.scores, new.error_cues))
    assert decision.unsure.mean() == pytest.approx(0.3, abs=0.04)
    assert calibration.rule.outlook.share == pytest.approx(0.7, abs=0.01)


def test_only_the_latest_periods_stand_in_for_new_cases():
    cases = held_out(300, seed=0)
    assert len(cases.as_served().bags) == 300
    assert set(replace(cases, is_forward=True).as_served().folds) == {3, 4}


@pytest.mark.slow
def test_two_easy_targets_with_dates_flag_about_the_share():
    shares = flagged_shares(contrast=80, has_dates=True, has_amount=True)
    assert shares == pytest.approx([0.2, 0.5], abs=0.08)
