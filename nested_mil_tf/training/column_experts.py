"""Fitting the models of a case's columns: a linear one, trees, and one that sees photos too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nested_mil_tf.learners.base import Fit, Learner
from nested_mil_tf.learners.forward import Fitted, as_of_each_fold
from nested_mil_tf.learners.kernel import averaged_landmarks, fit_kernel
from nested_mil_tf.learners.linear import fit_linear
from nested_mil_tf.learners.objective import Objective
from nested_mil_tf.learners.stack import Experts
from nested_mil_tf.learners.sureness import move_to_served
from nested_mil_tf.learners.trees import fit_trees
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tabular.encoder import ColumnEncoder
from nested_mil_tf.trials.candidates import Candidate
from nested_mil_tf.trials.runner import TrialRunner
from nested_mil_tf.trials.scoring import adapted_summary, cells_of, summaries
from tf_records.splitting.folds import Fold, held_out_rows

_BLANK_RATE, _BLANKED_WEIGHT = 0.2, 0.25


@dataclass(frozen=True)
class FittedExperts:
    experts: Experts
    held_out_scores: list[np.ndarray]
    """Each expert's [bags, outputs], by models that did not train on the bag."""
    served_moves: list[np.ndarray]
    """What would make each of those as sure as the expert that learnt from all the bags."""
    is_scored: np.ndarray
    """Marks the bags that have such scores. Forward in time, not all do."""
    summary: np.ndarray | None
    """Of each bag's instances, for the joint model."""


def fit_experts(
    runner: TrialRunner, photos: Candidate, bags: np.ndarray, objective: Objective, seed: int
) -> FittedExperts:
    """Each bag is two rows: as it is, and, counting for less, with some of its cells blank."""
    records, count = runner.records, len(bags)
    cells = cells_of(records, bags)
    encoder = ColumnEncoder.fitted(records.description.columns, cells)
    random = np.random.default_rng(seed)
    blanked = np.where(random.random(cells.shape) < _BLANK_RATE, "", cells)
    rows = encoder.read(np.concatenate([cells, blanked]))
    objective = objective.of_rows(np.tile(np.arange(count), 2))
    objective = replace(objective, weights=np.repeat([1 - _BLANKED_WEIGHT, _BLANKED_WEIGHT], count))
    dealt = runner.workspace.folds
    folds = dealt.of_rows(np.tile(bags, 2), scored=count, wanted=photos.held_out)
    is_scored = np.isin(np.arange(count), held_out_rows(folds)) | (not dealt.is_forward)

    moves: list[np.ndarray] = []

    def fit(learner: Learner[Fitted], features: np.ndarray) -> Fit[Fitted]:
        in_order = as_of_each_fold(learner) if dealt.is_forward else learner
        fitted = in_order(features, objective, folds)
        moves.append(_served_moves(fitted, features[:count], folds))
        return fitted

    features = encoder.features(rows).numpy()
    linear, linear_scores, _ = fit(fit_linear, features)
    trees, tree_scores, _ = fit(partial(fit_trees, seed=seed), encoder.for_trees(rows).numpy())
    experts, scores = Experts(encoder, linear, trees), [linear_scores[:count], tree_scores[:count]]
    # A backbone that learnt from these bags would flatter the joint model.
    encoders = [runner.encoder(part.served) for part in photos.parts]
    usable = [at for at, own in enumerate(encoders) if own.frozen and not own.has_regions]
    if not usable or count < FEWEST_CASES:
        return FittedExperts(experts, scores, moves, is_scored, None)
    of_photos = encoders[usable[0]]
    summary = adapted_summary(runner.workspace, of_photos, bags)
    summarised = summaries(runner.workspace, of_photos, summary, bags)
    joined = np.hstack([features, np.tile(summarised, (2, 1))])
    landmarks = averaged_landmarks(joined[:count], random)
    joint, joint_scores, _ = fit(partial(fit_kernel, landmarks=landmarks), joined)
    experts = replace(experts, joint_member=usable[0], summary=summary, joint=joint)
    return FittedExperts(experts, [*scores, joint_scores[:count]], moves, is_scored, summarised)


def _served_moves(fit: Fit, features: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Returns a move for each row of `features`, or zeros if the folds' models were not kept."""
    scores = fit.scores[: len(features)]
    moves = np.zeros_like(scores)
    for model, (train, held_out) in zip(fit.by_fold, folds, strict=False):
        learnt = features[train[train < len(features)]]
        compared = np.asarray(model(learnt)), np.asarray(fit.model(learnt))
        moves[held_out] = move_to_served(scores[held_out], *compared)
    return moves
