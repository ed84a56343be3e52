"""With few labels, the columns learn from what the photos' model says of unlabelled cases.

Its mistakes come from the photos, so the columns can't follow them, and learn the classes.
"""

from dataclasses import replace

import numpy as np

from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.learners.linear import Linear, fit_linear
from nested_mil_tf.learners.objective import Objective
from nested_mil_tf.learners.stack import Experts, Mix, Stack
from nested_mil_tf.learners.trees import Trees
from nested_mil_tf.methods.named_classes import needs_names, unlabelled_pool
from nested_mil_tf.tabular.encoder import ColumnEncoder
from nested_mil_tf.tasks.base import Truth
from nested_mil_tf.tasks.labels import LabelTask
from nested_mil_tf.trials.outcome import Chosen, ScoredBags
from nested_mil_tf.trials.runner import TrialResult, TrialRunner
from nested_mil_tf.trials.scoring import cells_of

_FEWEST_BAGS = 100
# From about here, a stack of what the labels alone teach does as well.
_MOST_LABELS = 250
_LABELLED_WEIGHT, _GUESSED_WEIGHT = 0.75, 0.25
# Of the photos' model, the linear model and the trees: with both, photos alone and columns alone.
_WEIGHTS = np.array([[1, 0.8, 0], [1, 0, 0], [0, 1, 0]], np.float32)
# The columns are used until the held-out labels speak against them by this much.
_NATS_OF_TRUST = 2.0


def photos_should_teach(runner: TrialRunner, chosen: Chosen) -> bool:
    records, labelled = runner.records, len(chosen.seen)
    is_one_head = len(chosen.candidate.parts) == 1 and chosen.candidate.config.is_solved
    has_few = labelled < min(len(unlabelled_pool(records)), _MOST_LABELS)
    return needs_names(records) or (is_one_head and has_few)


def with_pseudo_labels(runner: TrialRunner, chosen: Chosen) -> Chosen:
    records, task, bags = runner.records, runner.task, runner.workspace.bags
    photos, (part,) = chosen.candidate, chosen.candidate.parts
    if len(bags) < _FEWEST_BAGS:
        return chosen
    encoder = ColumnEncoder.fitted(records.description.columns, cells := cells_of(records, bags))
    read = encoder.read(cells)
    features, blank = encoder.features(read).numpy(), read.blank.numpy()
    plain = Objective.of(task, task.truth(records, bags[:0]))

    def taught_by(trial: TrialResult) -> tuple[Linear, Mix]:
        is_known = np.isin(bags, trial.fold[0])
        weights = np.where(is_known, _LABELLED_WEIGHT, _GUESSED_WEIGHT)
        truth = _guessed(runner, trial, bags, is_known)
        objective = replace(plain, truth=truth, weights=weights)
        no_losses = np.zeros((3, blank.shape[1]), np.float32)
        mix = Mix(_WEIGHTS, objective.prior().astype(np.float32), np.ones(3, "f4"), no_losses)
        return fit_linear(features, objective, []).model, mix

    # A held-out case's label must not reach its own score by way of the guesses.
    scores = photos.scores.copy()
    for trial in (own for own in part.trials if len(own.fold[1])):
        linear, mix = taught_by(trial)
        rows, own = (
            np.searchsorted(bags, trial.fold[1]),
            np.searchsorted(photos.held_out, trial.fold[1]),
        )
        experts = [scores[own], linear(features[rows]), np.zeros_like(scores[own])]
        scores[own] = mix(experts, np.ones(len(own), bool), blank[rows])[0].numpy()
    judge = Objective.of(task, task.truth(records, photos.held_out))
    if judge(scores)[0] > judge(photos.scores)[0] + _NATS_OF_TRUST:
        return chosen
    linear, mix = taught_by(part.served)
    stack = Stack(Experts(encoder, linear, Trees.none(task.outputs)), mix)
    held_out = ScoredBags(photos.held_out, scores, error_cues_from(records.counts[photos.held_out]))
    row = replace(photos, label="photos, and columns that they taught", scores=scores).row()
    return Chosen(photos, [row, *chosen.leaderboard] if len(scores) else [], stack, held_out)


def _guessed(
    runner: TrialRunner, trial: TrialResult, bags: np.ndarray, is_known: np.ndarray
) -> Truth:
    """The labels of the known bags, and the trial's answers for the others."""
    task, scores = runner.task, runner.scorer(trial)(bags)
    assert isinstance(task, LabelTask)
    plain = task.plain_calibration()
    estimates = plain.estimates(scores, error_cues_from(runner.records.counts[bags]))
    targets = plain.decide(estimates).given.numpy().astype(np.float32)
    truth = Truth(targets, np.ones_like(targets))
    truth.targets[is_known], truth.known[is_known] = task.truth(runner.records, bags[is_known])
    return truth
