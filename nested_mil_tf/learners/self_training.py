"""Learning from a model's own answers for unlabelled cases, while real labels are few."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.learners.base import Fit, Learner
from nested_mil_tf.learners.linear import Linear, LinearLearner
from nested_mil_tf.learners.rows import Rows
from nested_mil_tf.learners.targets import Targets
from tf_records.splitting.folds import Fold

FEWEST_BAGS_TO_LEARN_FROM = 100
LABEL_WEIGHT = 0.75
PSEUDO_LABEL_WEIGHT = 0.25
_WEIGHT_OF_THE_FIRST_MODEL = 0.5
# From about this many labels on, pseudo-labels add nothing.
_MOST_LABELS = 250


def are_labels_few(labelled_count: int, unlabelled_count: int) -> bool:
    """Whether pseudo-labels for so many unlabelled cases would add to so many labels."""
    return labelled_count < min(unlabelled_count, _MOST_LABELS)


@dataclass(frozen=True)
class SelfTraining:
    """Adds to a learner's model a second one, which also learns from its pseudo-labels.

    The second finds what the cases of a class share beyond the few that have labels. Each fold
    makes its own pseudo-labels, so that no held-out label reaches its own score.
    """

    learner: Learner[Linear]
    unlabelled: np.ndarray
    """The features [cases, width] of cases without a label."""

    def fit(self, features: Rows, targets: Targets, folds: Sequence[Fold]) -> Fit[Linear]:
        first = self.learner.fit(features, targets, folds)
        labelled = features[np.arange(len(features))]
        fold_models = []
        scores = []
        for model, (train, held_out) in zip(first.fold_models, folds, strict=True):
            retrained = self._retrained(model, labelled[train], targets.of_rows(train))
            fold_models.append(retrained)
            scores.append(OutOfFoldScores(held_out, retrained(labelled[held_out])))
        out_of_fold = OutOfFoldScores.from_folds(scores, targets.task.outputs)
        return Fit(self._retrained(first.model, labelled, targets), out_of_fold, fold_models)

    def _retrained(self, first: Linear, labelled: np.ndarray, targets: Targets) -> Linear:
        guessed = targets.task.pseudo_labels(first(self.unlabelled))
        truth = Truth(*map(np.concatenate, zip(targets.truth, guessed, strict=True)))
        pseudo_weights = np.full(len(self.unlabelled), PSEUDO_LABEL_WEIGHT)
        weights = np.concatenate([LABEL_WEIGHT * targets.weights, pseudo_weights])
        both = Targets(targets.task, truth, weights)
        second = LinearLearner().fit(np.concatenate([labelled, self.unlabelled]), both, []).model
        # Without the pseudo-labels' shares, a class that wins few cases would win ever fewer.
        bias = second.bias - both.prior() + _WEIGHT_OF_THE_FIRST_MODEL * first.bias
        kernel = second.kernel + _WEIGHT_OF_THE_FIRST_MODEL * first.kernel
        return Linear(kernel.astype(np.float32), bias.astype(np.float32))
