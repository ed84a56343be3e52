"""One cell of the nested paper's tables: a config's test accuracy after each stage of training.

"Individual nets" are the paper's baseline: a classifier of single photos for each view, whose
answers are averaged over a bag.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import softmax

from nested_mil_tf.experiments.context import ExperimentContext
from nested_mil_tf.methods.member import Member
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.tower_inputs import TowerInputs
from nested_mil_tf.reports.evaluate.paper_protocol import sampled_scores, surest
from nested_mil_tf.train_loop.feeds import Batch, Feed, make_feed, trace_for_any_size
from nested_mil_tf.train_loop.trial import Trial
from tf_records.bag import SPLITS
from tf_records.pipeline.batch_plans import Sampling, single_photo_plans

PRETRAINING = "Pretraining"
STAGES = ("Phase 1", "Phase 2, FC1", "Phase 2, CL", "Phase 2, FC2")
"""The paper's names for the points, after pretraining, at which it tests the network."""
FIRST_STAGE = STAGES[0]
LAST_STAGE = STAGES[-1]

_PHOTOS_A_BATCH = 64

_Result = dict[str, Any]
"""One test of one fold, as it is stored."""


class Accuracy(NamedTuple):
    """How a network did on the test bags at one stage. A percentage that is unknown is NaN."""

    of_all: float
    """The percentage of all test bags that it got right."""
    is_right: list[bool]
    """Whether it was right, for each test bag. It is empty if the stored result lacks that."""
    of_complete: float
    """The percentage among the bags that have every view."""
    with_view_hidden: list[float]
    """For each view, that percentage without its photos. Only the last stage measures these."""
    complete_is_right: list[list[bool]]
    """`is_right` for the complete bags as they are, and then without each view in turn."""


def accuracies(folds: Sequence[ExperimentContext], config: NestedConfig) -> dict[str, Accuracy]:
    """Returns the config's accuracy by stage, on the test bags of all these folds together."""
    by_fold = [results_by_stage(fold, config) for fold in folds]
    view_count = len(folds[0].records.schema.sub_bags)
    return {
        stage: _pooled_accuracy([results[stage] for results in by_fold], view_count)
        for stage in by_fold[0]
    }


def results_by_stage(context: ExperimentContext, config: NestedConfig) -> dict[str, _Result]:
    """Returns the config's results on one fold. It is trained unless the folder has them.

    Individual nets are the paper's baseline after pretraining, which is then a stage too. They go
    on through the same phases as the nested network, so that neither has had more training.
    """
    result_names = {}
    if config.towers == "individual":
        baseline = replace(config, fill="masked")
        name = result_names[PRETRAINING] = context.trial_name(baseline)
        context.compute_once(name, lambda: _test(context, individual_nets(context, baseline)))
        config = replace(baseline, phases_alone=True)
    result_names |= {stage: f"{context.trial_name(config)}/{stage}" for stage in STAGES}
    if not context.has_result(result_names[LAST_STAGE]):
        _train_and_test_each_stage(context, config, result_names)
    return {
        stage: context.read_result(name)
        for stage, name in result_names.items()
        if context.has_result(name)
    }


def individual_nets(context: ExperimentContext, config: NestedConfig) -> Member:
    """Returns a network for each view, pretrained on single photos with the config's seed."""
    return _pretrain(context, replace(config, towers="individual")).member


def relevance(context: ExperimentContext) -> np.ndarray:
    """Returns [rows]: how clearly each photo alone shows its bag's class.

    That is the probability which the individual net of the photo's view gives the true class.
    """
    records = context.records
    member = individual_nets(context, context.start)
    plans = single_photo_plans(
        records,
        records.labelled(*SPLITS),
        Sampling(context.start.slots),
        _PHOTOS_A_BATCH,
        np.random.default_rng(0),
    )

    def score(batch: Batch) -> tf.Tensor:
        embeddings = member.network.embed(batch.instances, batch.slots, {})
        return member.network.scores(embeddings, batch.slots, {})

    traced_score = trace_for_any_size(score)
    instances = context.runner.workspace.instances(member.encoder)
    feed = make_feed(records, context.runner.task, instances)
    probabilities = np.zeros(records.row_count)
    for plan, batch in zip(plans, feed(plans), strict=True):
        of_each_class = softmax(traced_score(batch), axis=1)
        probabilities[plan.rows] = (of_each_class * batch.targets).sum(axis=1)
    return probabilities


def _train_and_test_each_stage(
    context: ExperimentContext, config: NestedConfig, result_names: dict[str, str]
) -> None:
    """Continues from the pretrained weights, and tests the network at the end of each stage.

    Each result is stored under the stage's name in `result_names`.
    """
    pretraining = _pretrain(context, config)
    name = context.trial_name(config)
    phases = context.runner.stepwise(name, config, context.split, pretraining.trial_name)
    for phase, member, trial in phases:
        assert isinstance(member.network, NestedNetwork)
        # The phase that ends each of the `STAGES`. The stage CL has a phase for each block.
        closing_phases = ("phase 1", "FC1", f"CL {member.network.depth}", "FC2")
        if phase not in closing_phases:
            continue
        stage = STAGES[closing_phases.index(phase)]
        feed = _frozen_feed(member.network, trial)
        test = partial(_test, context, member, hides_views=stage == LAST_STAGE, frozen_feed=feed)
        context.compute_once(result_names[stage], test)


class _Pretraining(NamedTuple):
    """A trial that has finished its first phase, on single photos."""

    trial_name: str
    member: Member


def _pretrain(context: ExperimentContext, config: NestedConfig) -> _Pretraining:
    """Trains the config's first phase, on single photos, or reads it back if that is done.

    The fill, the slots and the pooling play no part in that phase. So all configs with the same
    seed go on from one of two trials: "shared", with one tower, or "individual", with one a view.
    """
    # Separate towers that never learn are all alike, so the network makes only one.
    are_frozen_copies = config.towers == "separate" and not config.fine_tune
    towers = "shared" if config.towers == "shared" or are_frozen_copies else "individual"
    # Every trial that goes on from this one inherits its encoder, which must therefore scale
    # photos with a margin for the fills that crop. A fine-tuned encoder always does. A frozen one
    # does only if the fill is not "masked", and "reproduction" is named for that effect alone.
    fill = "masked" if config.fine_tune else "reproduction"
    common = replace(context.start, seed=config.seed, towers=towers, fill=fill)
    name = f"pretraining-{towers}-seed{config.seed}"
    # `stepwise` trains a phase each time that it is advanced, so this stops after the first.
    _, member, _ = next(context.runner.stepwise(name, common, context.split))
    return _Pretraining(name, member)


def _frozen_feed(network: NestedNetwork, trial: Trial) -> Feed | None:
    """Returns a feed of features and neutral instances, or None if the backbone learns.

    With a frozen backbone both are the same at every stage, so a test can reuse training's and
    need not compute them from pixels.
    """
    if not trial.encoder.frozen:
        return None
    return TowerInputs(network, trial, None).for_phase(lowest_unlocked=0, individual=False).feed


def _test(
    context: ExperimentContext,
    member: Member,
    hides_views: bool = False,
    frozen_feed: Feed | None = None,
) -> _Result:
    """Tests the member by the paper's protocol, and returns which bags it got right.

    The protocol scores several random draws of a bag's photos, and keeps the surest answer. With
    `hides_views`, the test is repeated without each view.
    """
    records = context.records
    bags = records.labelled("test")
    true_classes = records.label_matrix(bags).argmax(axis=1)
    hidden_views = range(len(records.schema.sub_bags)) if hides_views else []

    def is_right(samples: np.ndarray) -> np.ndarray:
        return surest(softmax(samples, axis=-1)).argmax(axis=1) == true_classes

    scores = sampled_scores(member, records, bags, [None, *hidden_views], frozen_feed)
    are_right = np.array([is_right(samples) for samples in scores])
    is_complete = (records.counts[bags] > 0).all(axis=1)
    return {"right": are_right[0].tolist(), "complete_right": are_right[:, is_complete].tolist()}


def _pooled_accuracy(by_fold: Sequence[_Result], view_count: int) -> Accuracy:
    """Returns the accuracy of the folds' results together."""
    is_right = [right for result in by_fold for right in result.get("right", [])]
    complete: list[list[bool]] = [[] for _ in range(1 + view_count)]
    for result in by_fold:
        for pooled, of_fold in zip(complete, result.get("complete_right", []), strict=False):
            pooled += of_fold

    def percentage(are_right: list[bool], stored_name: str) -> float:
        """An earlier release had no folds, and stored some percentages without their bags."""
        return 100 * float(np.mean(are_right)) if are_right else by_fold[0].get(stored_name, np.nan)

    return Accuracy(
        of_all=percentage(is_right, "all"),
        is_right=is_right,
        of_complete=percentage(complete[0], "complete"),
        with_view_hidden=[percentage(complete[1 + view], str(view)) for view in range(view_count)],
        complete_is_right=complete,
    )
