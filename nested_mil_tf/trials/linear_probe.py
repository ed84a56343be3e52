"""The linear probe: a linear head on frozen features, solved for all folds at once.

The network pools the bags into rows, a learner solves on those, and the solution becomes
the network's head. It all runs on NumPy arrays, and nothing is written.
"""

from collections.abc import Sequence

import numpy as np

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.encoders.class_vectors import class_vectors
from nested_mil_tf.layers.scaling import Standardising
from nested_mil_tf.learners.base import Fit, Learner
from nested_mil_tf.learners.class_names import ClassNameLearner, zero_shot_model
from nested_mil_tf.learners.forward import ForwardInTime
from nested_mil_tf.learners.linear import Linear, LinearLearner
from nested_mil_tf.learners.rows import Rows, computed_rows
from nested_mil_tf.learners.self_training import (
    FEWEST_BAGS_TO_LEARN_FROM,
    SelfTraining,
    are_labels_few,
)
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.methods import method_named
from nested_mil_tf.storage.weights import Arrays
from nested_mil_tf.train_loop.network import LinearProbeNetwork
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.trial_data import TrialData
from tf_records.pipeline.batch_plans import BatchPlan, epoch_plans
from tf_records.splitting.folds import Fold

_AUGMENTED_COPIES = 2
# Copies teach what to make of missing photos and views, and this many bags are enough for that.
_MOST_AUGMENTED_BAGS = 6000
_BAGS_A_BATCH = 256
_MOST_BAGS_TO_CENTRE_ON = 2000


def fit_linear_probe(trial: Trial, folds: Sequence[Fold]) -> Fit[Arrays]:
    """Solves for a head on all of `trial.train`, which is sorted, and for one on each fold of it.

    Each model that comes back is all the weights of a network, by their stored names.
    The folds, and the out-of-fold scores that come back, name bags of the records. The learner gets
    one row for each bag as it is, and then augmented copies, with photos and views hidden or
    mirrored. Copies are trained on, and never held out.
    """
    workspace = trial.workspace
    bags = trial.train
    network = _unsolved_network(trial)
    plans = [*TrialData(trial).whole_bag_plans(bags), *_augmented_plans(trial)]
    features = _pooled_rows(network, trial, plans)
    row_bags = np.concatenate([bags[:0], *(plan.bags for plan in plans)])
    # All the rows of a bag together count as much as one bag.
    row_weights = 1 / np.bincount(row_bags)[row_bags]
    targets = Targets(workspace.task, workspace.task.truth(trial.records, row_bags), row_weights)
    row_folds = [
        (np.flatnonzero(np.isin(row_bags, train)), np.searchsorted(bags, held_out))
        for train, held_out in folds
    ]
    fit = _learner(network, trial).fit(features, targets, row_folds)

    # On several machines, every worker takes the chief's solution, so that all have the same model.
    broadcast_from_chief = workspace.placement.broadcast_from_chief

    def weights_with(head: Linear) -> Arrays:
        kernel, bias = broadcast_from_chief(head.kernel), broadcast_from_chief(head.bias)
        return network.with_head(kernel, bias).weights

    out_of_fold = OutOfFoldScores(
        bags[fit.out_of_fold.bags], broadcast_from_chief(fit.out_of_fold.scores)
    )
    return Fit(
        weights_with(fit.model), out_of_fold, [weights_with(head) for head in fit.fold_models]
    )


def _unsolved_network(trial: Trial) -> LinearProbeNetwork:
    """Returns the config's network without a head, standardised for the trial's features."""
    workspace = trial.workspace
    config = trial.config
    # Zero-shot scores need the statistics of the unlabelled cases too.
    bags = workspace.bags if config.uses_class_names else trial.train
    batches = workspace.instances(trial.encoder)(TrialData(trial).statistics_plans(bags))
    features = (batch.instances for batch in batches)
    standardising = Standardising.fitted(features, trial.encoder.same_units)
    sub_bags = trial.records.schema.sub_bags
    return method_named(config.method).unsolved_probe(config, sub_bags, standardising)


def _learner(network: LinearProbeNetwork, trial: Trial) -> Learner[Linear]:
    """Returns the learner that suits the config and the folds."""
    learner: Learner[Linear] = LinearLearner()
    if trial.config.uses_class_names:
        are_names_given = bool(trial.records.schema.target.class_descriptions)
        learner = ClassNameLearner(_zero_shot_head(network, trial), are_names_given)
        if are_names_given and len(unlabelled := _bags_to_self_train_on(trial)):
            rows = _pooled_rows(network, trial, TrialData(trial).whole_bag_plans(unlabelled))
            learner = SelfTraining(learner, rows[np.arange(len(rows))])
    if trial.workspace.folds.is_forward:
        # With class names there may be only a few labels, too few to rescale the zero-shot scores
        # by.
        return ForwardInTime(learner, rescales=not trial.config.uses_class_names)
    return learner


def _bags_to_self_train_on(trial: Trial) -> np.ndarray:
    """Returns the unlabelled bags, if they are many, labels are few, and a case has one class."""
    bags = trial.workspace.bags
    unlabelled = bags[~trial.records.has_target[bags]]
    has_few_labels = are_labels_few(len(trial.train), len(unlabelled))
    is_one_class = trial.workspace.task.entry == "one_class"
    if is_one_class and has_few_labels and len(unlabelled) >= FEWEST_BAGS_TO_LEARN_FROM:
        return unlabelled
    return bags[:0]


def _zero_shot_head(network: LinearProbeNetwork, trial: Trial) -> Linear:
    """Returns the head that the classes' names give, centred on a sample of all the bags."""
    assert trial.config.backbone
    name_vectors = class_vectors(spec_for(trial.config.backbone), trial.records.schema.target)
    bags = trial.workspace.bags
    sample = bags[:: len(bags) // _MOST_BAGS_TO_CENTRE_ON + 1]
    rows = _pooled_rows(network, trial, TrialData(trial).whole_bag_plans(sample))
    pool = rows[np.arange(len(rows))]
    return zero_shot_model(network.head_directions(name_vectors), pool)


def _pooled_rows(network: LinearProbeNetwork, trial: Trial, plans: Sequence[BatchPlan]) -> Rows:
    """Returns what the network's head takes, [rows, width], with a row for each planned bag.

    If the rows are too many to hold, each is pooled when the learner asks for it.
    """
    load = trial.workspace.instances(trial.encoder)
    first_rows = np.cumsum([0, *(len(plan.bags) for plan in plans)])

    def pool(rows: np.ndarray) -> np.ndarray:
        pooled = np.empty((len(rows), network.head_input_width), np.float32)
        plan_numbers = np.searchsorted(first_rows, rows, side="right") - 1
        for number in np.unique(plan_numbers):
            is_in_plan = plan_numbers == number
            (batch,) = load([plans[number].of_bags(rows[is_in_plan] - first_rows[number])])
            pooled[is_in_plan] = network.head_inputs(batch.instances, batch.slots)
        return pooled

    return computed_rows(int(first_rows[-1]), pool)


def _augmented_plans(trial: Trial) -> list[BatchPlan]:
    """Returns plans for copies of the training bags, or none if a copy could not differ."""
    records = trial.records
    bags = trial.train
    sampling = trial.config.sampling()
    can_hide = sampling.hide_rate > 0 and records.counts[bags].sum(axis=1).max(initial=0) > 1
    if not (can_hide or sampling.mirror):
        return []
    random = np.random.default_rng(trial.config.seed)
    if len(bags) > _MOST_AUGMENTED_BAGS:
        bags = random.choice(bags, _MOST_AUGMENTED_BAGS, replace=False)
    plans = []
    for _ in range(_AUGMENTED_COPIES):
        plans += epoch_plans(records, bags, sampling, _BAGS_A_BATCH, random, by_configuration=False)
    return plans
