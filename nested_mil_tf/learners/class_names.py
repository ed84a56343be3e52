"""A linear model that starts from zero-shot scores, which the classes' names give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.layers.arrays import namespace_of
from nested_mil_tf.learners.base import Fit
from nested_mil_tf.learners.linear import Linear, LinearLearner
from nested_mil_tf.learners.rows import Rows, map_blocks
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.storage import FEWEST_CASES
from tf_records.splitting.folds import Fold

# The spread of the zero-shot scores, in logits. The default stays unless another one has an
# out-of-fold loss, summed over the rows, that is lower by more than the margin.
_DEFAULT_SPREAD = 2.0
_OTHER_SPREADS = (0.0, 1.0)
_MARGIN_IN_NATS = 2.0
_SELF_TRAINING_ROUNDS = 10
# The weight of the mean of the cases that are assigned to a class, where its name has weight 1.
_WEIGHT_OF_WON_CASES = 2
# A class with this score has next to no probability, and so no gradient.
_HIDDEN_SCORE = -30.0
_NEGLIGIBLE_GRADIENT = 1e-3
_LEAST_SPREAD = 1e-6


def zero_shot_model(directions: np.ndarray, pool: np.ndarray) -> Linear:
    """Returns a model that scores cases by the classes' names alone, without any label.

    `directions` [width, classes] are the names as directions among the features, and `pool` [cases,
    width] has the features of a sample of cases. The scores have mean 0 and spread 1 over the pool:
    without that centring, one name tends to win every case. Each direction is then drawn towards
    the cases that it wins (self-training), which finds classes that stand apart.
    """
    centred = pool - pool.mean(axis=0)

    def standardised(kernel: np.ndarray) -> np.ndarray:
        kernel = kernel - kernel.mean(axis=1, keepdims=True)
        spread = np.sqrt((centred @ kernel).var(axis=0).mean())
        return (kernel / (spread if spread > _LEAST_SPREAD else 1)).astype(np.float32)

    name_kernel = standardised(directions)
    kernel = name_kernel
    # With a smaller pool, a class's mean would reveal the features of single cases in the model.
    if len(pool) >= 2 * FEWEST_CASES * kernel.shape[1]:
        for _ in range(_SELF_TRAINING_ROUNDS):
            probabilities = namespace_of(centred).softmax(_DEFAULT_SPREAD * (centred @ kernel))
            class_means = centred.T @ probabilities / probabilities.sum(axis=0)
            kernel = standardised(name_kernel + _WEIGHT_OF_WON_CASES * standardised(class_means))
    return Linear(kernel, -pool.mean(axis=0) @ kernel)


@dataclass(frozen=True)
class ClassNameLearner:
    """Fits a linear model on top of zero-shot scores, whose weight is chosen on the folds."""

    zero_shot: Linear
    keeps_unseen_classes: bool
    """Whether a class without an example is scored by its name alone."""

    def fit(self, features: Rows, targets: Targets, folds: Sequence[Fold]) -> Fit[Linear]:
        """Fits once for each spread of the zero-shot scores, and returns the best fit."""
        default = self._fit_with_spread(_DEFAULT_SPREAD, features, targets, folds)
        if not folds:
            return default
        others = [
            self._fit_with_spread(spread, features, targets, folds) for spread in _OTHER_SPREADS
        ]
        fits = [default, *others]
        truth = targets.truth.of_bags(default.out_of_fold.bags)
        held_out = Targets.unweighted(targets.task, truth)
        losses = np.array([held_out.loss(fit.out_of_fold.scores) for fit in fits])
        # The default wins unless another beats it by the margin.
        losses[0] -= _MARGIN_IN_NATS
        return fits[losses.argmin()]

    def _fit_with_spread(
        self, spread: float, features: Rows, targets: Targets, folds: Sequence[Fold]
    ) -> Fit[Linear]:
        """Fits a linear model on top of the zero-shot scores times `spread`, and adds the two."""
        class_count = self.zero_shot.kernel.shape[1]
        is_unseen = (targets.truth.targets.sum(axis=0) == 0) & self.keeps_unseen_classes
        spreads = np.where(is_unseen, _DEFAULT_SPREAD, spread).astype(np.float32)
        # Each class starts at a probability of about 1 / classes. A softmax ignores that, but where
        # a case has several labels it says that most are absent.
        equal_share = np.full(class_count, -np.log(class_count), np.float32)
        start = Linear(self.zero_shot.kernel * spreads, self.zero_shot.bias * spreads + equal_share)
        if not len(features):
            return Fit(start, OutOfFoldScores.from_folds([], class_count))
        offsets = map_blocks(start, features)
        fit = LinearLearner().fit(features, _with_offsets(targets, offsets, is_unseen), folds)

        def added_to_start(model: Linear) -> Linear:
            return Linear(model.kernel + start.kernel, model.bias + start.bias)

        rows = fit.out_of_fold.bags
        return Fit(
            added_to_start(fit.model),
            OutOfFoldScores(rows, fit.out_of_fold.scores + offsets[rows]),
            [added_to_start(model) for model in fit.fold_models],
        )


def _with_offsets(targets: Targets, offsets: np.ndarray, is_unseen: np.ndarray) -> Targets:
    """Returns the targets with the zero-shot scores as their `offsets`.

    A class without examples gets a very low offset instead. It then has no gradient, so the fit
    does not learn that it never occurs. It keeps its real offset if the loss has a gradient for it
    even so, as soft labels give the neighbours of an ordered class.
    """
    hidden = np.where(is_unseen, _HIDDEN_SCORE, offsets)
    has_no_share = np.abs(targets.gradient(hidden)).sum(axis=0) < _NEGLIGIBLE_GRADIENT
    return replace(targets, offsets=np.where(has_no_share, hidden, offsets))
