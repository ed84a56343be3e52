"""Fitting a review policy for amounts: a tolerance, or a share to flag.

The promise is of the unflagged cases, whose intervals are the narrow ones and may hold less often.
So fitting a policy can widen the intervals too.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from nested_mil_tf.calibration.amounts import AmountCalibration
from nested_mil_tf.calibration.calibration_set import CalibrationSet
from nested_mil_tf.calibration.conformal import CrossFittedIntervals, error_bound
from nested_mil_tf.calibration.policy.interval_rule import tolerance_text
from nested_mil_tf.calibration.policy.review_policy import TargetPolicy
from nested_mil_tf.calibration.policy.review_share import priority_threshold
from nested_mil_tf.calibration.statistics import chance_of_either, mean_or_none

# The tolerance that a --review_share leads to is written with all of float32's digits. It is raised
# by a small margin, so that rounding flags no further cases.
_SHARE_TOLERANCE_DIGITS = 7
_RELATIVE_MARGIN = 1e-5
# If too few cases meet the tolerance, wider ones are tried to suggest to the user: the widths that
# these shares of the cases meet.
_SHARES_TO_OFFER = (0.25, 0.5, 0.75, 0.95)


def fit_interval_policy(
    calibration: AmountCalibration,
    intervals: CrossFittedIntervals,
    evidence: CalibrationSet,
    policy: TargetPolicy,
) -> AmountCalibration:
    """Returns the calibration with the policy's tolerance, and intervals that keep the promise.

    The first two arguments are what `AmountCalibration.fit` gives.
    """
    share = policy.share_to_flag
    rule = replace(calibration.rule, review_above=policy.review_above)
    if policy.tolerance is not None:
        rule = replace(rule, tolerance=policy.tolerance, tolerance_from="tolerance")
    calibration = replace(calibration, rule=rule)
    if rule.is_proven:
        calibration = _proven_on_unflagged(calibration, intervals, evidence.flagged_anyway, share)

    # A share must hold for the served model, so it is counted on scores as sure as that model's.
    counted = evidence if share is None else evidence.as_served()
    estimates = calibration.estimates(counted.scores, counted.error_cues).astype(np.float64)
    is_too_large = calibration.rule.is_too_large(estimates)
    flagged_anyway = chance_of_either(is_too_large, counted.flagged_anyway)
    calibration = replace(calibration, rule=calibration.rule.with_share(policy, flagged_anyway))
    if share is not None and len(estimates):
        widest = _widest_to_pass(_widths(estimates), flagged_anyway, share)
        tolerance = tolerance_text(widest, _SHARE_TOLERANCE_DIGITS)
        calibration = _with_rule(calibration, tolerance=tolerance, tolerance_from="review_share")
    passes = ~calibration.decide(estimates).unsure & ~is_too_large
    return _with_rule(calibration, passing_share=mean_or_none(passes))


def _proven_on_unflagged(
    calibration: AmountCalibration,
    intervals: CrossFittedIntervals,
    flagged_anyway: np.ndarray,
    share_to_flag: float | None,
) -> AmountCalibration:
    """Returns the calibration, with intervals wide enough for the promise on unflagged cases.

    If too few cases would pass to prove anything, it flags every case instead, and looks for a
    wider tolerance to suggest.
    """
    widened = _widened(calibration, intervals, flagged_anyway, share_to_flag)
    if widened is not None:
        return widened
    unproven = _with_rule(calibration, is_proven=False, is_too_strict=True)
    if share_to_flag is not None:
        return unproven
    widths = _widths(calibration.cross_fitted_estimates(intervals))
    for width in np.quantile(widths, _SHARES_TO_OFFER):
        looser = _with_rule(calibration, tolerance=tolerance_text(width))
        if _widened(looser, intervals, flagged_anyway, share_to_flag=None) is not None:
            return _with_rule(unproven, wider_tolerance=looser.rule.tolerance)
    return unproven


def _widened(
    calibration: AmountCalibration,
    intervals: CrossFittedIntervals,
    flagged_anyway: np.ndarray,
    share_to_flag: float | None,
) -> AmountCalibration | None:
    """Widens the intervals until they are proven to hold the promised share of unflagged cases.

    Wider intervals flag more cases, so the rest are tested again. It is None once too few remain.
    `flagged_anyway` [cases] is each case's chance of a flag for another reason.
    """
    while True:
        estimates = calibration.cross_fitted_estimates(intervals)
        not_for_doubt = chance_of_either(calibration.rule.is_too_large(estimates), flagged_anyway)
        if share_to_flag is None:
            is_narrow = ~calibration.decide(estimates).unsure
        else:
            widths = _widths(estimates)
            is_narrow = widths <= _widest_to_pass(widths, not_for_doubt, share_to_flag)
        passes = is_narrow & (not_for_doubt < 1)
        promised = calibration.rule.interval_share
        needed = error_bound(intervals.nonconformity[passes], intervals.groups[passes], promised)
        if needed is None:
            return None
        if needed <= calibration.half_width:
            return calibration
        calibration = replace(calibration, half_width=needed)


def _with_rule(calibration: AmountCalibration, **changes: Any) -> AmountCalibration:
    """Returns the calibration with these fields of its rule changed."""
    return replace(calibration, rule=replace(calibration.rule, **changes))


def _widths(estimates: np.ndarray) -> np.ndarray:
    _, low, high, *_ = estimates.T
    return high - low


def _widest_to_pass(widths: np.ndarray, flagged_anyway: np.ndarray, share_to_flag: float) -> float:
    """Returns the width above which to flag, so that at most `share_to_flag` are flagged in all."""
    return priority_threshold(widths, flagged_anyway, share_to_flag) * (1 + _RELATIVE_MARGIN)
