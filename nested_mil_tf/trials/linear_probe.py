"""A linear head on frozen features, solved for all its folds at once and not trained by steps."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.encoders.class_vectors import class_vectors
from nested_mil_tf.learners.base import Fit, Learner
from nested_mil_tf.learners.forward import as_of_each_fold
from nested_mil_tf.learners.linear import Linear, fit_linear
from nested_mil_tf.learners.names import fit_with_names, names_model
from nested_mil_tf.learners.objective import Objective
from nested_mil_tf.train_loop.feeds import any_size
from nested_mil_tf.train_loop.network import LinearHeaded
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.trial_data import TrialData
from tf_records.pipeline.batch_plans import BatchPlan, epoch_plans
from tf_records.splitting.folds import Fold

_ALTERED_COPIES = 2
_BAGS_A_BATCH = 256
_MOST_POOL_BAGS = 2000


def fit_linear_probe(network: LinearHeaded, trial: Trial, folds: Sequence[Fold]) -> Fit[Linear]:
    """Its scores are those of `trial.train`, which has the bags of all the folds, in order.

    Each bag is a row as it is, and further rows with photos and views hidden, or mirrored.
    """
    data, bags, task = TrialData(trial), trial.train, trial.workspace.task
    pool = trial.workspace.bags if trial.config.reads_names else bags
    network.standardise(list(TrialData(replace(trial, train=pool)).sample_features(network)))
    layouts = [*data.whole_bag_plans(bags), *_altered(trial)]
    head_inputs = trial.reused(
        "head inputs", lambda: any_size(lambda b: network.head_inputs(b.instances, b.slots))
    )

    def inputs_of(layouts: Sequence[BatchPlan]) -> np.ndarray:
        none = np.zeros((0, network.head_input_width), np.float32)
        return np.concatenate([none, *map(head_inputs, data.feed()(layouts))])

    learner: Learner[Linear] = fit_linear
    if trial.config.reads_names:
        assert trial.config.backbone
        described = trial.records.description
        vectors = class_vectors(spec_for(trial.config.backbone), described)
        sample = pool[:: len(pool) // _MOST_POOL_BAGS + 1]
        names = names_model(
            network.head_directions(vectors), inputs_of(data.whole_bag_plans(sample))
        )
        learner = partial(fit_with_names, names, bool(described.class_descriptions))
    if trial.workspace.folds.is_forward:
        # A few labels must not set the temperature of what the names say.
        learner = as_of_each_fold(learner, rescales=not trial.config.reads_names)
    features = inputs_of(layouts)
    owners = np.concatenate([bags[:0], *(layout.bags for layout in layouts)])

    objective = Objective.of(task, task.truth(trial.records, owners))
    objective = replace(objective, weights=np.full(len(owners), len(bags) / max(len(owners), 1)))
    rows = [
        (np.flatnonzero(np.isin(owners, train)), np.searchsorted(bags, held_out))
        for train, held_out in folds
        if len(held_out)
    ]
    fit = learner(features, objective, rows)
    return fit._replace(scores=fit.scores[: len(bags)])


def _altered(trial: Trial) -> list[BatchPlan]:
    sampling, random = trial.config.sampling(), np.random.default_rng(trial.config.seed)
    can_hide = (
        sampling.hide_rate and trial.records.counts[trial.train].sum(axis=1).max(initial=0) > 1
    )
    return [
        layout
        for _ in range(_ALTERED_COPIES if can_hide or sampling.mirror else 0)
        for layout in epoch_plans(
            trial.records, trial.train, sampling, _BAGS_A_BATCH, random, by_configuration=False
        )
    ]
