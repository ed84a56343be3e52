"""Fitting a review policy for labels: a target accuracy, costs, recalls and a share to flag."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nested_mil_tf.calibration.base import Decision
from nested_mil_tf.calibration.calibration_set import CalibrationSet, Truth
from nested_mil_tf.calibration.labels import (
    LabelAnswers,
    LabelCalibration,
    are_all_labels_right,
)
from nested_mil_tf.calibration.policy.label_rule import (
    DEFAULT_ACCURACY,
    FLAG_ALL,
    FLAG_NONE,
    LabelRule,
    Outlook,
    Rung,
)
from nested_mil_tf.calibration.policy.review_policy import TargetPolicy
from nested_mil_tf.calibration.policy.review_share import priority_threshold
from nested_mil_tf.calibration.policy.thresholds import (
    UNREACHABLE,
    Answers,
    accuracy_threshold,
    more_cases_needed,
    passing_share,
    recall_threshold,
    share_to_prove,
)
from nested_mil_tf.calibration.statistics import mean_or_none

# Fewer held-out cases than this say too little of costs, a share or the commonest answer.
_FEWEST_CASES_TO_JUDGE_BY = 30
_HIGHEST_DEFAULT_ACCURACY = 0.999
_LADDER_TARGETS = (0.99, 0.98, 0.97, 0.95, 0.93, 0.9, 0.85, 0.8, 0.7, 0.6)
_MOST_PASSABLE_RUNGS = 5


def fit_label_policy(
    calibration: LabelCalibration,
    cases: CalibrationSet,
    policy: TargetPolicy,
    classes: Sequence[str],
) -> LabelCalibration:
    """Returns the calibration with a new rule, which meets the policy on these cases."""
    evidence = cases.evidence()
    answers = calibration.cross_fitted_answers(cases)
    probabilities = answers.probabilities

    # The threshold for an accuracy is always found, so that reports can compare others with it.
    rule = _accuracy_rule(calibration, answers, evidence, policy.target_accuracy)
    rule = replace(rule, costs=policy.costs, target_recall=policy.target_recall)
    if policy.target_recall:
        thresholds = _recall_thresholds(calibration, rule, probabilities, evidence, classes)
        rule = replace(rule, recall_thresholds=thresholds)
    if policy.costs is not None or policy.share_to_flag is not None:
        rule = _with_priority_threshold(calibration, rule, evidence, policy)

    given, _, unsure, _ = _decide(calibration, rule, probabilities)
    if policy.share_to_flag is not None and rule.flag_above != FLAG_ALL:
        unsure = _unsure_as_served(calibration, rule, probabilities, evidence)
    outlook = _outlook(given, unsure, evidence.truth, classes)
    return replace(calibration, rule=replace(rule, outlook=outlook))


def default_accuracy(baseline_accuracy: float) -> float:
    """Returns 0.95, or the target that halves the baseline's mistakes, if that is higher.

    So if the commonest answer is right for 0.96 of the cases, the target is 0.98.
    """
    # Halfway from the baseline to 1, rounded up to thousandths. The inner `round` keeps a
    # floating-point error from adding one.
    thousandths = math.ceil(round(500 * (1 + baseline_accuracy), 4))
    return min(max(DEFAULT_ACCURACY, thousandths / 1000), _HIGHEST_DEFAULT_ACCURACY)


def accuracy_ladder(answers: Answers, target: float, baseline_accuracy: float) -> list[Rung]:
    """Returns a few target accuracies, each with the share of answers that would pass at it.

    They are the next higher target, this one, and some lower ones, for the user to choose from. It
    leaves out other targets that the baseline would meet, and stops once everything passes.
    """
    others = [other for other in _LADDER_TARGETS if other > baseline_accuracy + 1e-6]
    next_higher = [other for other in others if other > target][-1:]
    lower = [other for other in others if other < target]
    rungs = [Rung(other, passing_share(answers, other)) for other in (*next_higher, target)]
    for other in lower:
        shares = [rung.passing_share for rung in rungs]
        if np.count_nonzero(shares) >= _MOST_PASSABLE_RUNGS or max(shares) >= 1:
            break
        rungs.append(Rung(other, passing_share(answers, other)))
    return rungs


def missed_shares(truth: Truth, given: np.ndarray, is_flagged: np.ndarray) -> list[float | None]:
    """Returns the share of each class's cases that get neither that label nor a flag.

    It is None for a class without cases.
    """
    slips_through = ~given & ~is_flagged[:, None]
    has_class = truth.targets > 0
    return [
        mean_or_none(slips_through[has_class[:, column], column])
        for column in range(has_class.shape[1])
    ]


def _decide(calibration: LabelCalibration, rule: LabelRule, probabilities: np.ndarray) -> Decision:
    """Returns, as arrays, what the calibration would decide under this rule."""
    return replace(calibration, rule=rule).decide(probabilities)


def _accuracy_rule(
    calibration: LabelCalibration,
    cross_fitted: LabelAnswers,
    evidence: CalibrationSet,
    target: float | None,
) -> LabelRule:
    """Returns the rule that keeps the `target` accuracy, or the default one if that is None."""
    baseline_accuracy = 0.0
    # A model that leans on class names may have too few labels to tell the commonest answer.
    if calibration.is_fitted or len(evidence.bags) >= _FEWEST_CASES_TO_JUDGE_BY:
        baseline_accuracy = calibration.baseline_accuracy(evidence.trained_on)
    if target is None:
        target = default_accuracy(baseline_accuracy)
    right = are_all_labels_right(cross_fitted.given, evidence.truth)
    answers = Answers(cross_fitted.confidence, right, evidence.groups, evidence.growth)
    threshold = accuracy_threshold(answers, target)
    return LabelRule(
        target_accuracy=target,
        review_below=threshold,
        ladder=accuracy_ladder(answers, target, baseline_accuracy),
        more_cases=more_cases_needed(answers, target) if threshold == UNREACHABLE else None,
    )


def _recall_thresholds(
    calibration: LabelCalibration,
    rule: LabelRule,
    probabilities: np.ndarray,
    evidence: CalibrationSet,
    classes: Sequence[str],
) -> list[float]:
    """Returns, for each class, the probability from which a case that is not given it is flagged.

    For a class in --target_recall, it is the highest threshold at which the held-out cases prove
    that enough of the class's cases are either given it or flagged. Any other class gets
    `UNREACHABLE`, and so never causes a flag. `probabilities` [cases, classes] are the evidence's.
    """
    given = _decide(calibration, rule, probabilities).given
    thresholds = [UNREACHABLE] * len(classes)
    for name, recall in rule.target_recall.items():
        column = classes.index(name)
        has_class = evidence.truth.targets[:, column] > 0
        thresholds[column] = recall_threshold(
            probabilities[has_class, column],
            given[has_class, column],
            evidence.groups[has_class],
            share_to_prove(recall, evidence.growth),
        )
    return thresholds


def _with_priority_threshold(
    calibration: LabelCalibration, rule: LabelRule, evidence: CalibrationSet, policy: TargetPolicy
) -> LabelRule:
    """Returns the rule with `flag_above` set, for a policy with a share to flag or with costs.

    With a share, the threshold flags that share of the cases. With costs alone it is 0, since a
    priority is then what a review is expected to save. Too few cases to judge by flag everything.
    """
    if len(evidence.bags) < _FEWEST_CASES_TO_JUDGE_BY:
        return replace(rule, flag_above=FLAG_ALL).with_share(policy, flagged_anyway=np.zeros(0))
    if policy.share_to_flag is None:
        return replace(rule, flag_above=0.0)
    # The share must hold for the served model's scores. Cases that are flagged for a recall, or for
    # another reason, use up their part of it first.
    served = evidence.as_served()
    probabilities = calibration.estimates(served.scores, served.error_cues)
    for_recall = _decide(calibration, replace(rule, flag_above=FLAG_NONE), probabilities)
    flagged_anyway = np.maximum(served.flagged_anyway, for_recall.unsure)
    threshold = priority_threshold(for_recall.priority, flagged_anyway, policy.share_to_flag)
    return replace(rule, flag_above=threshold).with_share(policy, flagged_anyway)


def _unsure_as_served(
    calibration: LabelCalibration,
    rule: LabelRule,
    cross_fitted_probabilities: np.ndarray,
    evidence: CalibrationSet,
) -> np.ndarray:
    """Marks as large a share of the cross-fitted answers as the served model will flag as unsure.

    The rule's threshold was set on the served model's scores, which may be surer than these, so
    here it would flag another share. Instead the answers of highest priority are marked, beside
    those that are flagged for a recall, until the shares agree.
    """
    served = evidence.as_served()
    served_probabilities = calibration.estimates(served.scores, served.error_cues)
    share = _decide(calibration, rule, served_probabilities).unsure.mean()
    recall_rule = replace(rule, flag_above=FLAG_NONE)
    _, _, for_recall, priorities = _decide(calibration, recall_rule, cross_fitted_probabilities)
    threshold = priority_threshold(priorities, for_recall.astype(float), share)
    return for_recall | (priorities > threshold)


def _outlook(
    given: np.ndarray, unsure: np.ndarray, truth: Truth, classes: Sequence[str]
) -> Outlook:
    """Counts how many of the held-out answers pass without review, and how good those are."""
    missed = zip(classes, missed_shares(truth, given, unsure), strict=True)
    return Outlook(
        cases=len(unsure),
        share=mean_or_none(~unsure),
        accuracy=mean_or_none(are_all_labels_right(given, truth)[~unsure]),
        missed={name: share for name, share in missed if share is not None},
    )
