"""A linear model for any task, with its L2 penalty chosen on held-out rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.learners.base import Fit
from nested_mil_tf.learners.linear_problem import LinearProblem
from nested_mil_tf.learners.rows import Rows
from nested_mil_tf.learners.targets import Targets
from tf_records.splitting.folds import Fold

# The penalties that may be tried are this number's powers, from 1/64 to 64.
_PENALTY_STEP = 4.0
_MOST_POWER = 3
# The solver's tolerances: for the final models, for choosing the penalty, and for both where there
# are many outputs. Those take the most steps, of which the later ones gain nothing out of fold.
_FINAL_TOLERANCE = 1e-5
_CHOOSING_TOLERANCE = 1e-3
_MANY_OUTPUTS_TOLERANCE = 3e-3
# More rows make the Hessian more uneven, so the solver is told of more principal axes.
_ROWS_AN_AXIS = 50
_AXES_RANGE = (64, 512)
# The principal axes on which the penalty is chosen, where all the features would take too long.
_FEWEST_AXES_TO_CHOOSE_ON = 256
_ROWS_AN_AXIS_TO_CHOOSE_ON = 10
# Finding an axis costs about a quarter as much as the search does for one output of one model.
_AXES_AN_OUTPUT_PAYS_FOR = 4


@dataclass(frozen=True)
class Linear:
    """A fitted linear model."""

    kernel: np.ndarray
    """[width, outputs]."""
    bias: np.ndarray
    """[outputs]."""

    def __call__(self, features: Array) -> Array:
        """Returns the scores [rows, outputs] of features [rows, width]."""
        # Columns that never vary give no features, and oneDNN aborts on an empty fused product.
        if not len(self.kernel):
            xp = namespace_of(features)
            return xp.tile(self.bias[None], [xp.shape(features)[0], 1])
        return features @ self.kernel + self.bias

    def scaled(self, factor: np.float32, offsets: np.ndarray) -> Linear:
        """Returns the model whose scores are this one's times `factor`, plus `offsets`."""
        return Linear(self.kernel * factor, self.bias * factor + offsets)


class LinearLearner:
    """Fits logistic or robust linear regression, whichever the task's loss makes it."""

    def fit(self, features: Rows, targets: Targets, folds: Sequence[Fold]) -> Fit[Linear]:
        """Chooses the penalty on rough solutions, from which the final ones then start.

        With many outputs and features, it chooses on the widest principal axes alone, and the
        final solutions are rough too.
        """
        row_count, width = features.shape
        narrow_width = max(_FEWEST_AXES_TO_CHOOSE_ON, row_count // _ROWS_AN_AXIS_TO_CHOOSE_ON)
        all_outputs = (len(folds) + 1) * targets.truth.targets.shape[1]
        if folds and narrow_width < min(width / 2, _AXES_AN_OUTPUT_PAYS_FOR * all_outputs):
            problem = LinearProblem.of(features, targets, folds, narrow_width)
            narrow = problem.along_axes()
            penalty, start = _choose_penalty(narrow, targets, folds, _MANY_OUTPUTS_TOLERANCE)
            solution = problem.solve(penalty, problem.from_axes(start), _MANY_OUTPUTS_TOLERANCE)
        else:
            axis_count = int(np.clip(row_count // _ROWS_AN_AXIS, *_AXES_RANGE))
            problem = LinearProblem.of(features, targets, folds, axis_count)
            penalty, start = _choose_penalty(problem, targets, folds, _CHOOSING_TOLERANCE)
            solution = problem.solve(penalty, start, _FINAL_TOLERANCE)
        *fold_models, model = [_uncentred(weights, problem.rows.centre) for weights in solution]
        return Fit(model, OutOfFoldScores.of_models(problem.scores(solution), folds), fold_models)


def _choose_penalty(
    problem: LinearProblem, targets: Targets, folds: Sequence[Fold], tolerance: float
) -> tuple[float, np.ndarray]:
    """Returns the penalty with the least out-of-fold loss, and a rough solution near its own.

    It steps away from a penalty of 1 while the loss falls, and each starts from the best so far.
    """
    best_solution = problem.first_guess()
    if not any(len(held_out) for _, held_out in folds):
        return 1.0, best_solution
    losses: dict[int, float] = {}
    best = 0
    while untried := [
        power
        for power in (best, best - 1, best + 1)
        if power not in losses and abs(power) <= _MOST_POWER
    ]:
        power = untried[0]
        solution = problem.solve(_PENALTY_STEP**power, best_solution, tolerance)
        held_out = OutOfFoldScores.of_models(problem.scores(solution), folds)
        losses[power] = targets.of_rows(held_out.bags).validation_loss(held_out.scores)
        if power == best or losses[power] < losses[best]:
            best, best_solution = power, solution
    return _PENALTY_STEP ** _lowest_point(losses, best), best_solution


def _lowest_point(losses: Mapping[int, float], best: int) -> float:
    """Returns the lowest point of the parabola through the `best` power's loss and those beside."""
    if abs(best) == _MOST_POWER:
        return best
    rise_below = losses[best - 1] - losses[best]
    rise_above = losses[best + 1] - losses[best]
    bend = rise_below + rise_above
    return best + (rise_below - rise_above) / (2 * bend) if bend > 0 else best


def _uncentred(weights: np.ndarray, centre: np.ndarray) -> Linear:
    """Returns the model of the features as given, from one of a solution's [outputs, width + 1]."""
    kernel = weights[:, :-1].T.copy()
    return Linear(kernel, weights[:, -1] - centre @ kernel)
