"""Fitting the models that see a case's columns: a linear one, trees, and the joint model."""

import importlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores, move_to_served
from nested_mil_tf.calibration.statistics import is_clear_gain
from nested_mil_tf.learners.base import Fit, Learner
from nested_mil_tf.learners.forward import ForwardInTime, ScalableModel
from nested_mil_tf.learners.greedy_trees import GreedyTreeLearner
from nested_mil_tf.learners.kernel import KernelLearner, averaged_landmarks
from nested_mil_tf.learners.linear import Linear, LinearLearner
from nested_mil_tf.learners.rows import Rows, computed_rows, some_rows
from nested_mil_tf.learners.stack import Experts
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.learners.trees import TreeLearner, Trees
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tabular.encoder import ColumnEncoder
from nested_mil_tf.tabular.reader import ReadCells
from nested_mil_tf.training.features import (
    can_summarise,
    cells_of,
    fit_feature_pooling,
    summarise_bags,
)
from nested_mil_tf.trials.candidates import Candidate
from nested_mil_tf.trials.runner import TrialRunner
from nested_mil_tf.trials.sentences import SentenceReading
from tf_records.splitting.folds import Fold

_log = logging.getLogger(__name__)

# What is only measured, such as the loss from a blank column, is measured on a sample.
_MOST_BAGS_TO_MEASURE_ON = 2000
# So that the models cope with blank cells, each bag has a second row, in which this share of the
# cells is blank. That row has `_BLANKED_WEIGHT` of the bag's weight.
_BLANK_RATE = 0.2
_BLANKED_WEIGHT = 0.25
# The linear model learns from further bags while their features fill at most this many bytes.
_MOST_FURTHER_FEATURES = 2**31
_LOWER_TEXT_GAINS = (0.5, 0.25)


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
    bags: np.ndarray
    """Those that any of the models learnt from."""
    cells: ReadCells
    """Those of the bags that all learnt from, with none blanked."""
    pooled_features: np.ndarray | None
    """[bags, width]: what the joint model sees of each bag's instances, if there is one."""


class _Rows(NamedTuple):
    """Holds all that a learner is given."""

    features: Rows
    targets: Targets
    folds: Sequence[Fold]


class ColumnOptions(NamedTuple):
    """Says what is tried for the columns beyond the quickest models."""

    sentences: SentenceReading | None = None
    has_time_to_search: bool = False
    """Whether to try LightGBM, and less weight on free text."""


@dataclass(frozen=True)
class _Reading:
    """Holds one way to read the cells, and the rows that it gives a linear model."""

    encoder: ColumnEncoder
    cells: ReadCells
    rows: _Rows
    fit_linear: Callable[[_Rows], tuple[Linear, ExpertScores]]

    @cached_property
    def linear(self) -> tuple[Linear, ExpertScores]:
        """Returns that model and its scores. It is fitted only if it is compared or kept."""
        return self.fit_linear(self.rows)

    @property
    def losses(self) -> np.ndarray:
        _, scores = self.linear
        return _losses(scores, self.rows.targets)

    def clearly_beats(self, other: "_Reading") -> bool:
        gains = other.losses - self.losses
        return bool(gains.any()) and is_clear_gain(gains)


def fit_column_models(
    runner: TrialRunner,
    candidate: Candidate,
    bags: np.ndarray,
    further: np.ndarray,
    seed: int,
    options: ColumnOptions,
) -> ColumnModels:
    """Fits the models on these bags. The chosen linear one then learns from `further` ones too.

    A sentence encoder that was not asked for is kept only if it clearly helps the linear model. The
    joint model sees the features of the first of the candidate's members that has fixed ones.
    """
    workspace = runner.workspace
    count = len(bags)
    random = np.random.default_rng(seed)
    cells = cells_of(runner.records, bags)
    blanked_cells = np.where(random.random(cells.shape) < _BLANK_RATE, "", cells)
    row_bags = np.tile(bags, 2)
    weights = np.repeat([1 - _BLANKED_WEIGHT, _BLANKED_WEIGHT], count)
    targets = Targets(runner.task, runner.task.truth(runner.records, row_bags), weights)
    folds = workspace.folds.of_rows(row_bags, count, wanted=candidate.out_of_fold.bags)
    further = random.permutation(further)
    may_search = options.has_time_to_search and any(len(held_out) for _, held_out in folds)

    def fit(learner: Learner[ScalableModel], rows: _Rows) -> tuple[ScalableModel, ExpertScores]:
        if workspace.folds.is_forward:
            learner = ForwardInTime(learner)
        fitted = learner.fit(*rows)
        moves = _served_moves(fitted, rows.features, rows.folds, sample_to_measure_on(count))
        return fitted.model, ExpertScores(fitted.out_of_fold, moves)

    def reading_of(encoder: ColumnEncoder, read: ReadCells) -> _Reading:
        features = computed_rows(2 * count, lambda rows: encoder.features(read.of_cases(rows)))
        rows = _Rows(features, targets, folds)
        return _Reading(encoder, read, rows, partial(fit, LinearLearner()))

    def best_reading(encoder: ColumnEncoder) -> _Reading:
        reading = reading_of(encoder, encoder.read(np.concatenate([cells, blanked_cells])))
        if may_search and encoder.has_text_and_more:
            return _with_least_text_gain(reading, reading_of)
        return reading

    of_words = ColumnEncoder.fitted(runner.records.schema.columns, cells)
    chosen = _choose_reading(of_words, options.sentences, cells, best_reading)
    column_encoder, row_cells, rows = chosen.encoder, chosen.cells, chosen.rows
    further = np.sort(further[: _MOST_FURTHER_FEATURES // max(rows.features.shape[1], 1)])
    if len(further):
        all_rows = _with_further_bags(rows, row_bags, further, column_encoder, runner)
        linear, linear_scores = fit(LinearLearner(), all_rows)
    else:
        linear, linear_scores = chosen.linear
    tree_rows = rows._replace(features=column_encoder.tree_features(row_cells))
    tree_learners = _tree_learners(tree_rows, may_search, seed)
    tree_fits = [fit(learner, tree_rows) for learner in tree_learners]
    trees, tree_scores = tree_fits[0]
    if len(tree_fits) > 1:
        trees, tree_scores = min(tree_fits, key=lambda one: _losses(one[1], targets).sum())
    models = ColumnModels(
        experts=Experts(column_encoder, linear, trees),
        scores=[linear_scores, tree_scores],
        bags=np.union1d(bags, further),
        cells=row_cells.of_cases(np.s_[:count]),
        pooled_features=None,
    )

    # Only a frozen encoder will do: a backbone that learnt from these bags would make the joint
    # model's out-of-fold scores too good.
    encoders = [runner.encoder(member.served) for member in candidate.members]
    usable = [position for position, encoder in enumerate(encoders) if can_summarise(encoder)]
    if not usable or count < FEWEST_CASES:
        return models
    encoder = encoders[usable[0]]
    summary = fit_feature_pooling(workspace, encoder, bags)
    pooled_features = summarise_bags(workspace, encoder, summary, bags)

    def joint_features_of(numbers: np.ndarray) -> np.ndarray:
        return np.hstack([rows.features[numbers], pooled_features[numbers % count]])

    joint_features = computed_rows(2 * count, joint_features_of)
    landmarks = averaged_landmarks(some_rows(joint_features, np.arange(count)), random)
    joint, joint_scores = fit(KernelLearner(landmarks), rows._replace(features=joint_features))
    return replace(
        models,
        experts=replace(models.experts, joint_member=usable[0], summary=summary, joint=joint),
        scores=[*models.scores, joint_scores],
        pooled_features=pooled_features,
    )


def _choose_reading(
    of_words: ColumnEncoder,
    sentences: SentenceReading | None,
    cells: np.ndarray,
    best_reading: Callable[[ColumnEncoder], _Reading],
) -> _Reading:
    """Returns the reading with sentence vectors if they are asked for or help, or without."""
    if not (sentences and sentences.encoder):
        return best_reading(of_words)
    with_sentences = best_reading(of_words.with_sentences(sentences.encoder, cells))
    if sentences.is_asked_for:
        return with_sentences
    without = best_reading(of_words)
    return with_sentences if with_sentences.clearly_beats(without) else without


def _with_least_text_gain(
    first: _Reading, reading_of: Callable[[ColumnEncoder, ReadCells], _Reading]
) -> _Reading:
    """Halves the features of free text until the linear model would clearly lose by it.

    Text has many weak features. Under one penalty they can drown a few strong numbers, and in the
    joint model the photos too. So a tie goes to the lower gain.
    """
    readings = [first]
    for gain in _LOWER_TEXT_GAINS:
        lower = reading_of(replace(first.encoder, text_gain=gain), first.cells)
        if any(higher.clearly_beats(lower) for higher in readings):
            break
        readings.append(lower)
    return readings[-1]


def _tree_learners(rows: _Rows, may_search: bool, seed: int) -> list[Learner[Trees]]:
    """Returns the kinds of trees to fit, of which the one with the lowest loss is kept."""
    learners: list[Learner[Trees]] = [TreeLearner(seed)]
    if may_search and rows.features.shape[1]:
        try:
            importlib.import_module("lightgbm")
        except OSError as error:  # Its wheels need the system's OpenMP library.
            _log.warning("LightGBM can't be loaded (%s), so simpler trees are used.", error)
        else:
            learners.append(GreedyTreeLearner(seed))
    return learners


def _losses(scores: ExpertScores, targets: Targets) -> np.ndarray:
    """Returns the loss of each bag that a model's folds held out."""
    bags = scores.out_of_fold.bags
    if not len(bags):
        return np.zeros(0)
    return targets.task.bag_losses(scores.out_of_fold.scores, targets.truth.of_bags(bags))


def _with_further_bags(
    rows: _Rows,
    row_bags: np.ndarray,
    further: np.ndarray,
    encoder: ColumnEncoder,
    runner: TrialRunner,
) -> _Rows:
    """Returns the rows, and after them one for each further bag, which is never held out."""
    records = runner.records
    count = len(row_bags)

    def features_of(numbers: np.ndarray) -> np.ndarray:
        is_further = numbers >= count
        cells = cells_of(records, further[numbers[is_further] - count])
        features = np.empty((len(numbers), rows.features.shape[1]), np.float32)
        features[~is_further] = rows.features[numbers[~is_further]]
        features[is_further] = encoder.features(encoder.read(cells))
        return features

    truth = runner.task.truth(records, np.append(row_bags, further))
    weights = np.append(rows.targets.weights, np.ones(len(further)))
    folds = []
    for train, held_out in rows.folds:
        may_train = runner.workspace.folds.may_train(further, row_bags[held_out])
        folds.append((np.append(train, count + np.flatnonzero(may_train)), held_out))
    return _Rows(
        computed_rows(len(weights), features_of), Targets(runner.task, truth, weights), folds
    )


def sample_to_measure_on(count: int) -> np.ndarray:
    """Returns the positions of some or all of so many bags, in order."""
    return np.sort(np.random.default_rng(0).permutation(count)[:_MOST_BAGS_TO_MEASURE_ON])


def _served_moves(fit: Fit, features: Rows, folds: Sequence[Fold], rows: np.ndarray) -> np.ndarray:
    """Returns what to add to each out-of-fold score to make it as sure as the served model's.

    It is zero if the learner did not keep its folds' models. Those are compared with the served
    one on the `rows` that they learnt from.
    """
    out_of_fold = fit.out_of_fold
    moves = np.zeros_like(out_of_fold.scores)
    if not fit.fold_models:
        return moves
    sample = features[rows]
    by_served = fit.model(sample)
    for fold_model, (train, held_out) in zip(fit.fold_models, folds, strict=True):
        is_learnt = np.isin(rows, train)
        positions = np.searchsorted(out_of_fold.bags, held_out)
        moves[positions] = move_to_served(
            out_of_fold.scores[positions], fold_model(sample[is_learnt]), by_served[is_learnt]
        )
    return moves
