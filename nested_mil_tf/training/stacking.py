"""Stacking a recipe's choice for the photos with models of the cases' columns.

Those are a linear model, trees, and a joint model that sees the photos' features too. With the
members they are the stack's experts, which are weighed by their out-of-fold scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.learners.stack import BOTH, COLUMNS_ALONE, MOST_STACKED_BAGS, Mix, Stack
from nested_mil_tf.learners.stack_weights import ExpertWeights, StackLearner
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.tabular.reader import ReadCells
from nested_mil_tf.training.column_models import (
    ColumnModels,
    ColumnOptions,
    fit_column_models,
    sample_to_measure_on,
)
from nested_mil_tf.training.ensemble import Ensemble
from nested_mil_tf.trials.candidates import Candidate, LeaderboardRow
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.splitting.folds import Fold, FoldAssignment

# The mix divides by a loss, so that is kept above zero.
_LEAST_LOSS = 1e-6


@dataclass(frozen=True)
class _StackInputs:
    """The experts' out-of-fold scores side by side, from which the stack learns."""

    bags: np.ndarray
    targets: Targets
    prior: np.ndarray
    """[outputs]. It stands in where an expert has no score."""
    scores: np.ndarray
    """[bags, experts, outputs], with the members first."""
    served_moves: np.ndarray
    """[bags, experts, outputs]: the column models' moves, and zeros for the members."""
    member_count: int
    has_column_scores: np.ndarray
    """Marks the bags that the column models held out. Forward in time, not all were."""
    has_all_scores: np.ndarray
    """Marks those that the members held out too."""


class _Weighing(NamedTuple):
    """The weights of some of the experts, and how they do out of fold."""

    model: ExpertWeights
    out_of_fold: OutOfFoldScores
    loss: float


class _Weighings(NamedTuple):
    """A weighing for each thing that a case may have: photos, columns, or both.

    The first three are fitted on the bags that have all scores, so their losses can be compared.
    """

    both: _Weighing
    photos_alone: _Weighing
    columns_alone: _Weighing
    without_photos: _Weighing
    """The columns alone again, fitted on all the bags that have their scores."""


def stack_with_columns(
    runner: TrialRunner,
    ensemble: Ensemble,
    split: Fold,
    seed: int,
    options: ColumnOptions,
) -> Ensemble:
    """Returns the ensemble with models of the columns, and weights for all its experts.

    They learn from the training and validation bags of `split`, with photos or without.
    """
    records = runner.records
    folds = runner.workspace.folds
    # The stack weighs the members anew. It subtracts the prior from each one's scores, which is
    # right only for scores that no blend has scaled.
    members = [replace(member, weight=1.0) for member in ensemble.members]
    candidate = replace(ensemble.candidate, members=members)
    bags = _limit_bags(np.concatenate(split), candidate.out_of_fold.bags, seed)
    targets = Targets.of_bags(runner.task, records, bags)
    further_bags = np.setdiff1d(np.concatenate(split), bags)
    column_models = fit_column_models(runner, candidate, bags, further_bags, seed, options)
    inputs = _stack_inputs(candidate, column_models, bags, targets, folds)
    weighings = _weigh_as_of_each_period(inputs, folds)

    # Each bag gets the out-of-fold score of the weighing that suits what it has.
    scores = np.tile(inputs.prior, (len(bags), 1))
    scores[inputs.has_column_scores] = weighings.without_photos.out_of_fold.scores
    scores[inputs.has_all_scores] = weighings.both.out_of_fold.scores
    cells = column_models.cells
    blank = cells.blank
    stack = Stack(column_models.experts, _mix(weighings, inputs.prior, blank.shape[1]))
    blank_losses = _measure_blanks(stack, cells, column_models.pooled_features, scores, targets)
    stack = replace(stack, mix=replace(stack.mix, blank_losses=blank_losses))
    has_no_cells = inputs.has_all_scores & blank.all(axis=1)
    scores[has_no_cells] = weighings.photos_alone.out_of_fold.scores_of(bags[has_no_cells])

    has_instances = records.counts[bags].any(axis=1)
    is_for_calibration = _marks_for_calibration(
        inputs, has_instances, is_validation=np.isin(bags, split[1])
    )
    sure_scores = inputs.scores + inputs.served_moves
    served_scores, error_factor = stack.mix(list(sure_scores.swapaxes(0, 1)), has_instances, blank)
    calibration_bags = bags[is_for_calibration]
    reads_sentences = stack.experts.encoder.sentences is not None
    rows = _leaderboard_rows(candidate, weighings, reads_sentences)
    return Ensemble(
        candidate=candidate,
        out_of_fold=OutOfFoldScores(calibration_bags, scores[is_for_calibration]),
        error_cues=error_cues_from(
            records.counts[calibration_bags], error_factor[is_for_calibration]
        ),
        leaderboard=[*rows, *ensemble.leaderboard],
        stack=stack,
        stack_bags=column_models.bags,
        served_moves=(served_scores - scores)[is_for_calibration],
    )


def _limit_bags(bags: np.ndarray, preferred: np.ndarray, seed: int) -> np.ndarray:
    """Returns the bags sorted, or a sample of `MOST_STACKED_BAGS` of them if there are more.

    Up to half of the sample is drawn first from the `preferred` bags, and the rest from any.
    """
    shuffled = np.random.default_rng(seed).permutation(bags)
    first = shuffled[np.isin(shuffled, preferred)][: MOST_STACKED_BAGS // 2]
    others = shuffled[~np.isin(shuffled, first)][: MOST_STACKED_BAGS - len(first)]
    return np.sort(np.concatenate([first, others]))


def _stack_inputs(
    candidate: Candidate,
    models: ColumnModels,
    bags: np.ndarray,
    targets: Targets,
    folds: FoldAssignment,
) -> _StackInputs:
    """Lays the members' and the column models' out-of-fold scores of `bags` side by side."""
    member_count = len(candidate.members)
    prior = targets.prior().astype(np.float32)
    scores = np.tile(prior, (len(bags), member_count + len(models.scores), 1))
    served_moves = np.zeros_like(scores)
    # Without dates every bag is held out, unless all are one group. Then the prior is its score.
    has_column_scores = np.full(len(bags), not folds.is_forward)
    for expert, (out_of_fold, moves) in enumerate(models.scores, member_count):
        scores[out_of_fold.bags, expert] = out_of_fold.scores
        served_moves[out_of_fold.bags, expert] = moves
        has_column_scores[out_of_fold.bags] = True
    has_all_scores = has_column_scores & np.isin(bags, candidate.out_of_fold.bags)
    for expert, member in enumerate(candidate.members):
        scores[has_all_scores, expert] = member.out_of_fold.scores_of(bags[has_all_scores])
    return _StackInputs(
        bags, targets, prior, scores, served_moves, member_count, has_column_scores, has_all_scores
    )


def _weigh_as_of_each_period(inputs: _StackInputs, folds: FoldAssignment) -> _Weighings:
    """Returns the weights from all bags, with out-of-fold scores that use no later period.

    If the folds go forward in time, not even the prior or the choice of the best weighing may come
    from a later period. So each period's scores come from a `_weigh` of the bags known by then.
    """
    weighings = _weigh(inputs, folds, is_known=np.ones(len(inputs.bags), bool))
    if not folds.is_forward:
        return weighings
    periods = folds.numbers[inputs.bags]
    for period in np.unique(periods[inputs.has_column_scores])[:-1]:
        earlier_weighings = _weigh(inputs, folds, is_known=periods <= period)
        updated = []
        for final, earlier in zip(weighings, earlier_weighings, strict=True):
            bags = final.out_of_fold.bags
            scores = final.out_of_fold.scores.copy()
            is_in_period = folds.numbers[bags] == period
            scores[is_in_period] = earlier.out_of_fold.scores_of(bags[is_in_period])
            updated.append(final._replace(out_of_fold=OutOfFoldScores(bags, scores)))
        weighings = _Weighings(*updated)
    return weighings


def _weigh(inputs: _StackInputs, folds: FoldAssignment, is_known: np.ndarray) -> _Weighings:
    """Weighs the experts for photos, for columns and for both, on the `is_known` bags."""
    prior = inputs.targets.of_rows(is_known).prior().astype(np.float32)

    def weigh(experts: Sequence[int], has_scores: np.ndarray) -> _Weighing:
        rows = has_scores & is_known
        bags = inputs.bags[rows]
        targets = inputs.targets.of_rows(rows)
        learner = StackLearner(prior, experts)
        fit = learner.fit(inputs.scores[rows], targets, folds.for_out_of_fold_fit(bags))
        loss = targets.validation_loss(fit.out_of_fold.scores) if len(bags) else 1.0
        return _Weighing(fit.model, OutOfFoldScores(bags, fit.out_of_fold.scores), loss)

    linear_and_trees = range(inputs.member_count, inputs.member_count + 2)
    all_experts = weigh(range(inputs.scores.shape[1]), inputs.has_all_scores)
    photos_alone = weigh(range(inputs.member_count), inputs.has_all_scores)
    columns_alone = weigh(linear_and_trees, inputs.has_all_scores)
    # A case with both uses the photos or the columns alone if that has the lower out-of-fold loss,
    # so stacking never does worse than either.
    both = min(all_experts, photos_alone, columns_alone, key=lambda weighing: weighing.loss)
    without_photos = columns_alone
    if not np.array_equal(inputs.has_column_scores, inputs.has_all_scores):
        without_photos = weigh(linear_and_trees, inputs.has_column_scores)
    return _Weighings(both, photos_alone, columns_alone, without_photos)


def _mix(weighings: _Weighings, prior: np.ndarray, column_count: int) -> Mix:
    """Returns the `Mix` of these weighings. Its `blank_losses` are zeros until measured."""
    both, photos_alone, columns_alone, without_photos = weighings
    models = [both.model, photos_alone.model, without_photos.model]
    # A case that lacks photos or columns is never expected to do better than one with both.
    least_loss = max(both.loss, _LEAST_LOSS)
    losses = np.maximum([both.loss, photos_alone.loss, columns_alone.loss], least_loss)
    return Mix(
        weights=np.stack([model.weights for model in models]),
        prior=prior,
        losses=losses.astype(np.float32),
        blank_losses=np.zeros((len(models), column_count), np.float32),
        offsets=np.stack([model.offsets for model in models]),
    )


def _measure_blanks(
    stack: Stack,
    cells: ReadCells,
    pooled_features: np.ndarray | None,
    scores: np.ndarray,
    targets: Targets,
) -> np.ndarray:
    """Returns the mix's `blank_losses`: how much the loss rises when each column is blank.

    Blanking a column moves the stack's scores. The experts have trained on these bags, so the
    direction of that move gives away the answer. The move is therefore added to the out-of-fold
    `scores` in both directions, and the two losses are averaged, so that only its size counts.
    """
    rows = sample_to_measure_on(len(scores))
    cells, scores, targets = cells.of_cases(rows), scores[rows], targets.of_rows(rows)
    summary = None if pooled_features is None else pooled_features[rows]
    # The members' scores cancel out of a move, so any will do.
    member_scores = [scores] * (stack.mix.weights.shape[1] - stack.experts.count)
    # With no cell marked as blank, the weights of the kind that is asked for are used.
    no_blanks = np.zeros_like(cells.blank)

    def scores_by_kind(cells: ReadCells) -> dict[int, np.ndarray]:
        """Returns the stack's scores by its weights for BOTH, and by those for COLUMNS_ALONE."""
        columns = stack.experts.score_columns(cells)
        expert_scores = [*member_scores, *stack.experts.scores(columns, summary)]
        return {
            kind: stack.mix(expert_scores, np.full(len(rows), kind == BOTH), no_blanks)[0]
            for kind in (BOTH, COLUMNS_ALONE)
        }

    as_given = scores_by_kind(cells)
    loss = targets.validation_loss(scores)
    blank_losses = np.zeros_like(stack.mix.blank_losses)
    for column, is_blanked in enumerate(np.eye(blank_losses.shape[1], dtype=bool)):
        blanked = scores_by_kind(stack.experts.encoder.blanked(cells, is_blanked))
        for kind in blanked:
            move = blanked[kind] - as_given[kind]
            moved_losses = [targets.validation_loss(scores + sign * move) for sign in (1, -1)]
            blank_losses[kind, column] = max(np.mean(moved_losses) - loss, 0)
    return blank_losses


def _marks_for_calibration(
    inputs: _StackInputs, has_instances: np.ndarray, is_validation: np.ndarray
) -> np.ndarray:
    """Marks the bags to calibrate on: those with all scores, and some or all without photos.

    If only the validation cases with photos were held out, only the validation cases without photos
    join them. So both kinds keep the proportion that they have in the data.
    """
    columns_only = inputs.has_column_scores & ~has_instances
    every_photo_case_is_held_out = inputs.has_all_scores[
        inputs.has_column_scores & has_instances
    ].all()
    if not every_photo_case_is_held_out:
        columns_only &= is_validation
    return inputs.has_all_scores | columns_only


def _leaderboard_rows(
    candidate: Candidate, weighings: _Weighings, reads_sentences: bool
) -> list[LeaderboardRow]:
    """Returns the rows of the whole stack and of the columns alone."""
    with_encoder = ", with a sentence encoder" if reads_sentences else ""
    by_label = {
        f"photos and columns, stacked{with_encoder}": weighings.both,
        "columns alone": weighings.columns_alone,
    }
    return [
        replace(candidate, label=label, out_of_fold=weighing.out_of_fold).leaderboard_row()
        for label, weighing in by_label.items()
    ]
