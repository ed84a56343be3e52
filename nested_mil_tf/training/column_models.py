"""Fitting the models of a case's columns: a linear one, trees, and one that sees photos too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores, move_to_served
from nested_mil_tf.learners.base import Fit, Learner
from nested_mil_tf.learners.forward import ForwardInTime, ScalableModel
from nested_mil_tf.learners.kernel import KernelLearner, averaged_landmarks
from nested_mil_tf.learners.linear import LinearLearner
from nested_mil_tf.learners.stack import Experts
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.learners.trees import TreeLearner
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tabular.encoder import ColumnEncoder
from nested_mil_tf.training.features import can_summarise, cells_of, fit_summary, summarise_bags
from nested_mil_tf.trials.candidates import Candidate
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.splitting.folds import Fold

# Each bag has a second row, in which this share of the cells is blank, and which counts for less.
_BLANK_RATE = 0.2
_BLANKED_WEIGHT = 0.25


class ExpertScores(NamedTuple):
    """One column model's scores of the bags that its folds held out."""

    out_of_fold: OutOfFoldScores
    """Its `bags` are positions among the bags that were fitted on."""
    served_moves: np.ndarray
    """What would make each of those scores as sure as the model that learnt from all the bags."""


@dataclass(frozen=True)
class ColumnModels:
    """The fitted models of the columns, and what a stack needs to weigh them."""

    experts: Experts
    scores: list[ExpertScores]
    """In the order of a stack's experts. All hold out the same bags."""
    pooled_features: np.ndarray | None
    """[bags, width]: what the joint model sees of each bag's instances, if there is one."""


def fit_column_models(
    runner: TrialRunner, candidate: Candidate, bags: np.ndarray, targets: Targets, seed: int
) -> ColumnModels:
    """Fits the models on these bags, whose `targets` are in the same order.

    The joint model sees the features of the first of the candidate's members that has fixed ones.
    """
    workspace, count = runner.workspace, len(bags)
    random = np.random.default_rng(seed)
    cells = cells_of(runner.records, bags)
    column_encoder = ColumnEncoder.fitted(runner.records.schema.columns, cells)
    blanked_cells = np.where(random.random(cells.shape) < _BLANK_RATE, "", cells)
    rows = column_encoder.read(np.concatenate([cells, blanked_cells]))
    row_targets = replace(
        targets.of_rows(np.tile(np.arange(count), 2)),
        weights=np.repeat([1 - _BLANKED_WEIGHT, _BLANKED_WEIGHT], count),
    )
    folds = workspace.folds.of_rows(np.tile(bags, 2), count, wanted=candidate.out_of_fold.bags)

    def fit(
        learner: Learner[ScalableModel], features: np.ndarray
    ) -> tuple[ScalableModel, ExpertScores]:
        if workspace.folds.is_forward:
            learner = ForwardInTime(learner)
        fitted = learner.fit(features, row_targets, folds)
        moves = _served_moves(fitted, features[:count], folds)
        return fitted.model, ExpertScores(fitted.out_of_fold, moves)

    column_features = column_encoder.features(rows)
    linear, linear_scores = fit(LinearLearner(), column_features)
    trees, tree_scores = fit(TreeLearner(seed), column_encoder.for_trees(rows))
    experts = Experts(column_encoder, linear, trees)

    # A backbone that learnt from these bags would flatter the joint model.
    encoders = [runner.encoder(member.served) for member in candidate.members]
    usable = [position for position, encoder in enumerate(encoders) if can_summarise(encoder)]
    if not usable or count < FEWEST_CASES:
        return ColumnModels(experts, [linear_scores, tree_scores], None)
    encoder = encoders[usable[0]]
    summary = fit_summary(workspace, encoder, bags)
    pooled_features = summarise_bags(workspace, encoder, summary, bags)
    joint_features = np.hstack([column_features, np.tile(pooled_features, (2, 1))])
    landmarks = averaged_landmarks(joint_features[:count], random)
    joint, joint_scores = fit(KernelLearner(landmarks), joint_features)
    experts = replace(experts, joint_member=usable[0], summary=summary, joint=joint)
    return ColumnModels(experts, [linear_scores, tree_scores, joint_scores], pooled_features)


def _served_moves(fit: Fit, features: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Returns a move for each out-of-fold score, or zeros if the folds' models were not kept.

    `features` has the bags' first rows alone, and the models are compared on those.
    """
    out_of_fold = fit.out_of_fold
    moves = np.zeros_like(out_of_fold.scores)
    if not fit.fold_models:
        return moves
    for fold_model, (train, held_out) in zip(fit.fold_models, folds, strict=True):
        learnt = features[train[train < len(features)]]
        places = np.searchsorted(out_of_fold.bags, held_out)
        moves[places] = move_to_served(
            out_of_fold.scores[places],
            np.asarray(fold_model(learnt)),
            np.asarray(fit.model(learnt)),
        )
    return moves
