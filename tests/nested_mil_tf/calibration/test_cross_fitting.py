"""No held-out case is judged by a fit that has seen a later period, if there are dates."""

from dataclasses import replace

import numpy as np
import pytest

from nested_mil_tf.calibration.amount_scale import AmountScale
from nested_mil_tf.calibration.calibration_set import ErrorCues, Truth
from nested_mil_tf.calibration.conformal import cross_fit_intervals, fit_correction
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.tasks.several_labels import SeveralLabels
from tests.nested_mil_tf.calibration.builders import calibrate, calibration_set

PERIODS = np.arange(300) // 60
IS_EARLY = PERIODS < 3
SIGNAL, CUE, NOISE = np.random.default_rng(0).normal(size=(3, 300))


def cases(scores, targets, is_forward):
    truth, cues = Truth(targets, np.ones_like(targets)), ErrorCues(np.ones(300), CUE[:, None])
    held_out = calibration_set(scores, cues, truth, truth.of_bags(IS_EARLY))
    return replace(held_out, folds=PERIODS, is_forward=is_forward)


@pytest.mark.parametrize("is_forward", [True, False])
def test_later_amounts_move_earlier_intervals_only_without_dates(is_forward):
    def early_intervals(later_slope):
        amounts = np.where(IS_EARLY, 2, later_slope) * SIGNAL + np.exp(CUE / 2) * NOISE / 3
        scale = AmountScale(lowest=-50, highest=50)
        held_out = cases(SIGNAL[:, None], amounts[:, None], is_forward)
        _, intervals = cross_fit_intervals(held_out, fit_correction(held_out, scale), scale)
        return np.stack([intervals.centres, intervals.relative_widths])[:, IS_EARLY]

    assert np.allclose(early_intervals(2), early_intervals(4)) == is_forward


@pytest.mark.parametrize("is_forward", [True, False])
@pytest.mark.parametrize("kind", [OneLabel, SeveralLabels])
def test_later_labels_move_earlier_confidences_only_without_dates(kind, is_forward):
    def early_confidences(later_noise):
        labels = SIGNAL + np.where(IS_EARLY, 0.3, later_noise) * NOISE > 0
        scores, task = np.outer(SIGNAL, [-1, 1]).astype("f4"), kind(["a", "b"])
        held_out = cases(scores, np.eye(2, dtype="f4")[labels.astype(int)], is_forward)
        return calibrate(task, held_out).cross_fitted_answers(held_out).confidence[IS_EARLY]

    assert np.allclose(early_confidences(0.3), early_confidences(3)) == is_forward
