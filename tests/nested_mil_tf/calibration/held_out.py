import numpy as np

from nested_mil_tf.tasks.base import ErrorCues, HeldOut


def held(scores, error_cues, truth, trained_on, groups=None, recorded=None):
    """By default, bags that are in no group."""
    bags = np.arange(len(scores))
    error_cues = error_cues or ErrorCues(np.ones(len(bags)), np.zeros((len(bags), 0)))
    groups = bags if groups is None else groups
    folds = np.random.default_rng(0).permutation(len(bags))[groups] % 5
    recorded = truth.targets if recorded is None else recorded
    return HeldOut(bags, scores, error_cues, truth, folds, trained_on, groups, recorded, bags >= 0)
