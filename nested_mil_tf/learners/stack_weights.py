"""How much each expert of a stack counts, learnt from the experts' out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.learners.base import Fit
from nested_mil_tf.learners.targets import Targets, minimise
from tf_records.splitting.folds import Fold

# An L2 penalty on the distance from equal weights and no offsets.
_PULL_TO_EQUAL = 0.5


@dataclass(frozen=True)
class ExpertWeights:
    """A weighted sum of what several experts' scores add to the prior."""

    weights: np.ndarray
    """[experts]."""
    offsets: np.ndarray
    """[outputs]. They make up for an expert that did not learn the prior."""
    prior: np.ndarray
    """[outputs]: the best constant scores. Each expert's scores include them, so they are
    subtracted before the weighting, and added back once."""

    def __call__(self, expert_scores: np.ndarray) -> np.ndarray:
        """Returns the scores [rows, outputs], from the experts' [rows, experts, outputs]."""
        beyond_prior = np.einsum("e,reo->ro", self.weights, expert_scores - self.prior)
        return self.prior + beyond_prior + self.offsets


@dataclass(frozen=True)
class StackLearner:
    """Fits non-negative weights to features [rows, experts, outputs], the experts' scores."""

    prior: np.ndarray
    used: Sequence[int]
    """The experts that may get a weight."""

    def fit(
        self, features: np.ndarray, targets: Targets, folds: Sequence[Fold]
    ) -> Fit[ExpertWeights]:
        """Fits with offsets and without, and returns the fit with the lower out-of-fold loss.

        Every row gets out-of-fold scores: one that no fold holds out gets those of equal weights.
        """
        plain = self._fit(features, targets, folds, with_offsets=False)
        if not len(features):
            return plain
        shifted = self._fit(features, targets, folds, with_offsets=True)
        return min(plain, shifted, key=lambda fit: targets.validation_loss(fit.out_of_fold.scores))

    def _fit(
        self, features: np.ndarray, targets: Targets, folds: Sequence[Fold], with_offsets: bool
    ) -> Fit[ExpertWeights]:
        """Fits weights to all rows and to each fold, with or without offsets."""

        def solve(rows: np.ndarray) -> ExpertWeights:
            return self._solve(features[rows], targets.of_rows(rows), with_offsets)

        all_rows = np.arange(len(features))
        equal_weights = solve(all_rows[:0])
        scores = equal_weights(features).astype(np.float32)
        fold_models = [solve(train) for train, _ in folds]
        for model, (_, held_out) in zip(fold_models, folds, strict=True):
            scores[held_out] = model(features[held_out])
        return Fit(solve(all_rows), OutOfFoldScores(all_rows, scores), fold_models)

    def _solve(self, features: np.ndarray, targets: Targets, with_offsets: bool) -> ExpertWeights:
        """Returns the weights with the least penalised loss, which for no rows are equal ones."""
        # The optimiser's vector holds the used experts' weights, and then the offsets.
        count = len(self.used)
        outputs = len(self.prior)
        start = np.append(np.full(count, 1 / count), np.zeros(outputs))
        lower_bounds = np.append(np.zeros(count), np.full(outputs, -np.inf))
        beyond_prior = (features[:, list(self.used)] - self.prior).swapaxes(1, 2)
        by_expert = beyond_prior.reshape(-1, count).astype(np.float64)

        def penalised_loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            scores = self.prior + (by_expert @ values[:count]).reshape(-1, outputs) + values[count:]
            loss, score_gradient = targets.loss_and_gradient(scores)
            weight_gradient = score_gradient.ravel() @ by_expert
            # Without a gradient, the offsets stay at zero.
            offset_gradient = score_gradient.sum(axis=0) if with_offsets else np.zeros(outputs)
            pull = _PULL_TO_EQUAL * (values - start)
            gradient = np.append(weight_gradient, offset_gradient) + pull
            return loss + pull @ (values - start) / 2, gradient

        values = minimise(penalised_loss, start, lower_bounds) if len(features) else start
        weights = np.zeros(features.shape[1], np.float32)
        weights[list(self.used)] = values[:count]
        return ExpertWeights(weights, values[count:].astype(np.float32), self.prior)
