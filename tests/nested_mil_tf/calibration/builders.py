import numpy as np

from nested_mil_tf.calibration.calibration_set import CalibrationSet, ErrorCues
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy


def calibration_set(scores, error_cues, truth, trained_on, groups=None, recorded=None):
    """Returns a set in five random folds. By default no two bags share a group."""
    bags = np.arange(len(scores))
    error_cues = error_cues or ErrorCues(np.ones(len(bags)), np.zeros((len(bags), 0)))
    groups = bags if groups is None else groups
    folds = np.random.default_rng(0).permutation(len(bags))[groups] % 5
    recorded = truth.targets if recorded is None else recorded
    return CalibrationSet(
        bags, scores, error_cues, truth, folds, trained_on, groups, recorded, bags >= 0
    )


def calibrate(task, cases, **flags):
    return task.calibrate(cases, task.read_policy(ReviewPolicy(**flags)))
