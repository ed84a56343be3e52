"""Targets and folds for the learners' tests."""

import numpy as np

from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.tasks.one_label import OneLabel


def class_targets(labels, class_count=2):
    one_hot = np.eye(class_count, dtype=np.float32)[labels]
    task = OneLabel([str(number) for number in range(class_count)])
    return Targets.unweighted(task, Truth(one_hot, np.ones_like(one_hot)))


def drawn_targets(logits, seed=0):
    """Returns targets whose classes are drawn with these logits."""
    labels = (logits + np.random.default_rng(seed).gumbel(size=logits.shape)).argmax(axis=1)
    return class_targets(labels, logits.shape[1])


def accuracy(out_of_fold, labels):
    return np.mean(out_of_fold.scores.argmax(axis=1) == labels[out_of_fold.bags])


def halves(count):
    rows = np.arange(count)
    return [(rows[::2], rows[1::2]), (rows[1::2], rows[::2])]
