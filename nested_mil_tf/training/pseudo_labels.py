"""Fitting the columns to pseudo-labels: the answers that the photos give for unlabelled cases.

That is for runs with few labels. The wrong pseudo-labels are caused by the photos, and the columns
can't predict those mistakes. So a model of the columns mostly learns the true classes.
"""

from dataclasses import replace

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.learners.linear import LinearLearner
from nested_mil_tf.learners.self_training import (
    FEWEST_BAGS_TO_LEARN_FROM,
    LABEL_WEIGHT,
    PSEUDO_LABEL_WEIGHT,
    are_labels_few,
)
from nested_mil_tf.learners.stack import Experts, Mix, Stack
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.learners.trees import Trees
from nested_mil_tf.methods.named_classes import needs_class_descriptions, unlabelled_pool
from nested_mil_tf.tabular.encoder import ColumnEncoder
from nested_mil_tf.training.ensemble import Ensemble
from nested_mil_tf.training.features import cells_of
from nested_mil_tf.trials.runner import TrialResult, TrialRunner
from nested_mil_tf.trials.sentences import SentenceReading
from tf_records.records import Records

# The stack's fixed weights. A row is for a case with photos and columns, with photos alone, and
# with columns alone. Its entries weigh the photos' member, the linear model and the trees.
_MIX_WEIGHTS = np.array([[1, 0.8, 0], [1, 0, 0], [0, 1, 0]], np.float32)
# The columns are used unless they raise the out-of-fold loss, summed over the cases, by more than
# this.
_MARGIN_IN_NATS = 2.0


def should_use_pseudo_labels(records: Records, ensemble: Ensemble) -> bool:
    """Whether the columns should learn from pseudo-labels too, because real labels are too few.

    That is always so if the model must rely on its class descriptions. Otherwise the model must be
    a single linear probe, with few labels beside its unlabelled pool. That pool is empty unless
    the classes are described, so without descriptions the answer is no.
    """
    is_single_linear_probe = (
        len(ensemble.members) == 1 and ensemble.candidate.config.is_linear_probe
    )
    has_few_labels = are_labels_few(len(ensemble.seen_bags), len(unlabelled_pool(records)))
    return needs_class_descriptions(records) or (is_single_linear_probe and has_few_labels)


def stack_by_pseudo_labels(
    runner: TrialRunner, ensemble: Ensemble, sentences: SentenceReading | None
) -> Ensemble:
    """Stacks the ensemble's one member with a linear model of the columns, at fixed weights.

    The ensemble comes back unchanged if the cases are too few, or if the columns clearly raise the
    loss on the held-out labels.
    """
    records = runner.records
    bags = runner.workspace.bags
    if len(bags) < FEWEST_BAGS_TO_LEARN_FROM:
        return ensemble
    (member,) = ensemble.members
    cells = cells_of(records, bags)
    encoder = ColumnEncoder.fitted(records.schema.columns, cells)
    if sentences and sentences.encoder:
        encoder = encoder.with_sentences(sentences.encoder, cells)
    features = encoder.features(encoder.read(cells))

    # Each fold makes its own pseudo-labels. Otherwise a held-out case's label would leak into its
    # score, through the pseudo-labels of a network that had trained on it.
    by_fold = []
    for trial in member.trials:
        if len(trial.held_out):
            stack = _fit_stack(runner, trial, encoder, features)
            columns = stack.experts.score_columns(encoder.read(cells_of(records, trial.held_out)))
            has_instances = np.ones(len(trial.held_out), bool)
            scores, _ = stack([trial.out_of_fold.scores], None, has_instances, columns)
            by_fold.append(OutOfFoldScores(trial.held_out, scores))
    out_of_fold = OutOfFoldScores.from_folds(by_fold, runner.task.outputs)
    held_out = Targets.of_bags(runner.task, records, out_of_fold.bags)
    loss_without_columns = held_out.loss(ensemble.out_of_fold.scores)
    if held_out.loss(out_of_fold.scores) > loss_without_columns + _MARGIN_IN_NATS:
        return ensemble

    leaderboard = []
    if len(out_of_fold.bags):
        label = "photos, and columns that they taught"
        stacked = replace(ensemble.candidate, label=label, out_of_fold=out_of_fold)
        leaderboard = [stacked.leaderboard_row(), *ensemble.leaderboard]
    stack = _fit_stack(runner, member.served, encoder, features)
    return replace(ensemble, out_of_fold=out_of_fold, leaderboard=leaderboard, stack=stack)


def _fit_stack(
    runner: TrialRunner, trial: TrialResult, encoder: ColumnEncoder, features: np.ndarray
) -> Stack:
    """Returns a stack that learnt from the trial's labels, and from its answers for other bags.

    `features` has the columns' features of all the workspace's bags.
    """
    bags = runner.workspace.bags
    is_labelled = np.isin(bags, trial.train)
    truth = runner.task.pseudo_labels(runner.scorer(trial)(bags))
    labels = runner.task.truth(runner.records, bags[is_labelled])
    truth.targets[is_labelled] = labels.targets
    truth.known[is_labelled] = labels.known
    weights = np.where(is_labelled, LABEL_WEIGHT, PSEUDO_LABEL_WEIGHT)
    targets = Targets(runner.task, truth, weights)
    linear = LinearLearner().fit(features, targets, folds=[]).model
    # Too few labels to measure the losses, so all are equal, and blank cells add nothing.
    mix = Mix(
        weights=_MIX_WEIGHTS,
        prior=targets.prior().astype(np.float32),
        losses=np.ones(len(_MIX_WEIGHTS), np.float32),
        blank_losses=np.zeros((len(_MIX_WEIGHTS), len(encoder.columns)), np.float32),
        offsets=np.zeros((len(_MIX_WEIGHTS), runner.task.outputs), np.float32),
    )
    return Stack(Experts(encoder, linear, Trees.none(runner.task.outputs)), mix)
