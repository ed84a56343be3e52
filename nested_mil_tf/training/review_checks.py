"""Fitting what a review draws on: unfamiliar cases, reused photos, and what a view is worth."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.learners.learning_curve import CurvePoint, learning_curve
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.review.out_of_distribution import OutOfDistribution
from nested_mil_tf.review.similar_cases import save_labels
from nested_mil_tf.review.view_worth import ViewWorth
from nested_mil_tf.runs.run_folder import TargetFolder
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.train_loop.workspace import with_instances
from nested_mil_tf.training.ensemble import Ensemble
from nested_mil_tf.training.photo_indexing import DescribedRows, index_photos
from nested_mil_tf.trials.candidates import CandidateMember
from nested_mil_tf.trials.runner import TrialResult, TrialRunner
from tf_records.pipeline.batch_plans import EMPTY
from tf_records.records import Records
from tf_records.splitting.folds import FoldAssignment, row_folds

_log = logging.getLogger(__name__)
_MOST_INSTANCES = 10_000
_LEAST_BAGS = 20
# Cases of rare classes are left out of the sample of what is usual, unless they are more than this
# share of all cases.
_MOST_RARE_SHARE = 0.05
_MOST_CURVE_CASES = 1000
_MOST_VIEW_WORTH_CASES = 2000
_CHANCE_TO_KEEP_A_VIEW = 0.6


class _Instances(NamedTuple):
    """The features that a network gives for all the instances of some bags."""

    bags: np.ndarray
    """[instances]: the bag of each."""
    features: np.ndarray
    """[instances, width]."""


class _HiddenViews(NamedTuple):
    """The scores of some held-out bags, with each view hidden in turn."""

    bags: np.ndarray
    is_shown: np.ndarray
    """[bags, sub_bags]: the views that each bag starts with."""
    scores: np.ndarray
    """[bags, 1 + sub_bags, outputs]: with all of those, and then without each."""


def fit_review_checks(
    model: TargetModel,
    runner: TrialRunner,
    ensemble: Ensemble,
    folder: TargetFolder,
    stored_records: Records,
    seed: int,
) -> tuple[TargetModel, list[CurvePoint]]:
    """Returns the model with its checks, and a learning curve from the same features.

    What is unfamiliar, and what is a copy, is the same for every target. So the target that is
    trained first fits those checks for all, and writes the run's index of its photos.
    `stored_records` are the target's records before any photo was given a view.
    """
    _log.info("Fitting the checks for review.")
    records = runner.records
    member = ensemble.candidate.leading
    model = replace(model, view_worth=_fit_view_worth(runner, member, seed))
    bags = with_instances(records, ensemble.familiar_bags)
    batches = list(_embed(runner, member.served, _sample_bags(runner, bags, seed)))
    sample = _Instances(
        bags=np.concatenate([batch.bags for batch in batches]),
        features=np.concatenate([batch.features for batch in batches]),
    )
    # A fine-tuned backbone has learnt these labels, so every point of a curve would be too high.
    curve = [] if member.config.fine_tune else _learning_curve(runner, sample, seed)
    if folder != folder.run.targets[0]:
        return model, curve

    same_units = runner.encoder(member.served).same_units
    detector, sample_scores = fit_out_of_distribution(
        sample.features, sample.bags, same_units, runner.workspace.folds
    )
    model = replace(model, out_of_distribution=detector)
    if not records.holds_photos:
        return model, curve

    def described_rows() -> Iterator[DescribedRows]:
        """Yields the photos to index: the sample with its out-of-fold scores, and then the rest."""
        yield _describe(records, member, detector, sample, sample_scores)
        rest = _embed(runner, member.served, np.setdiff1d(bags, sample.bags))
        for batch in chain(rest, _embed_other_targets_bags(runner, member, stored_records)):
            scores = np.asarray(detector.scores(batch.features))
            yield _describe(records, member, detector, batch, scores)

    threshold = index_photos(folder.run, records, described_rows(), bags, seed)
    save_labels(folder.run.photo_index, records.with_all_targets, detector.whitening_divisors)
    return replace(model, copy_threshold=threshold), curve


def fit_out_of_distribution(
    features: np.ndarray, row_bags: np.ndarray, same_units: bool, folds: FoldAssignment
) -> tuple[OutOfDistribution, np.ndarray]:
    """Returns a detector fitted on features [instances, width], and each instance's score.

    The scores, and the thresholds that they set, are out of fold. With too few bags for that they
    are the detector's own, and it flags nothing.
    """
    detector = OutOfDistribution.fit(features, row_bags, same_units)
    scores = np.array(detector.scores(features))
    instance_folds = row_folds(folds.numbers[row_bags])
    if len(np.unique(row_bags)) < _LEAST_BAGS or not instance_folds:
        return detector, scores
    for train, held_out in instance_folds:
        fold_detector = OutOfDistribution.fit(
            features[train], row_bags[train], same_units, with_fingerprints=False
        )
        scores[held_out] = fold_detector.scores(features[held_out])
    return detector.with_thresholds(scores, row_bags), scores


def _sample_bags(runner: TrialRunner, bags: np.ndarray, seed: int) -> np.ndarray:
    """Returns a sorted sample of the bags, from which the detector learns what is usual.

    It leaves out cases whose classes are all too rare to have been learnt, so that new cases like
    them are flagged as unfamiliar.
    """
    records = runner.records
    if runner.task.marks_classes:
        has_class = records.label_matrix(bags) > 0
        is_rare_class = has_class.sum(axis=0) < 2 * FEWEST_CASES
        has_only_rare = has_class.any(axis=1) & ~has_class[:, ~is_rare_class].any(axis=1)
        if has_only_rare.mean() <= _MOST_RARE_SHARE:
            bags = bags[~has_only_rare]
    shuffled = np.random.default_rng(seed).permutation(bags)
    instances_so_far = np.cumsum(records.counts[shuffled].sum(axis=1))
    count = max(np.sum(instances_so_far <= _MOST_INSTANCES), _LEAST_BAGS)
    return np.sort(shuffled[:count])


def _embed(runner: TrialRunner, trial: TrialResult, bags: np.ndarray) -> Iterator[_Instances]:
    """Yields, in batches, what each instance of these bags looks like to the trial's network."""
    network, data = runner.opened(trial)
    for plan, features in data.instance_features(network, bags):
        row_bags, _ = runner.records.locate(plan.rows)
        yield _Instances(row_bags, features)


def _embed_other_targets_bags(
    runner: TrialRunner, member: CandidateMember, stored_records: Records
) -> Iterator[_Instances]:
    """Yields the instances of cases that have no label for this target, but train another.

    The run has one index of photos for all its targets, so it must hold these too.
    """
    is_labelled = np.array([entry.has_target for entry in stored_records.entries])
    is_in_training = np.array(
        [
            entry.has_target and entry.split != "test"
            for entry in stored_records.with_all_targets.entries
        ]
    )
    bags = with_instances(runner.records, np.flatnonzero(is_in_training & ~is_labelled))
    if len(bags):
        other_runner = runner.with_workspace(runner.workspace.with_bags(bags))
        yield from _embed(other_runner, member.served, bags)


def _describe(
    records: Records,
    member: CandidateMember,
    detector: OutOfDistribution,
    instances: _Instances,
    scores: np.ndarray,
) -> DescribedRows:
    """Returns the photos' rows, with their fingerprints and out-of-distribution `scores`."""
    bags = np.unique(instances.bags)
    rows = records.rows(bags)
    # A photo past the limit of `photos_a_view` was not embedded, and has the features of another in
    # its view. It gets the lowest score, so that it does not look unfamiliar.
    was_seen = records.capped_rows(rows, member.config.photos_a_view) == rows
    scores = np.where(was_seen, scores, scores.min())
    fingerprints = np.asarray(detector.fingerprints(instances.features))
    return DescribedRows(rows, fingerprints, scores)


def _learning_curve(runner: TrialRunner, instances: _Instances, seed: int) -> list[CurvePoint]:
    """Returns the learning curve of the labelled cases' mean features."""
    records = runner.records
    random = np.random.default_rng(seed)
    bags = np.unique(instances.bags)
    bags = bags[records.has_target[bags]]
    bags = bags[np.sort(random.permutation(len(bags))[:_MOST_CURVE_CASES])]
    means = np.zeros((len(bags), instances.features.shape[1]), np.float32)
    for row, bag in enumerate(bags):
        means[row] = instances.features[instances.bags == bag].mean(axis=0)
    is_fair = records.is_fair_sample(bags)
    folds = [
        (train, held_out[is_fair[held_out]])
        for train, held_out in runner.workspace.folds.of_rows(bags)
    ]
    targets = Targets.of_bags(runner.task, records, bags)
    return learning_curve(means, targets, folds, random)


def _fit_view_worth(runner: TrialRunner, member: CandidateMember, seed: int) -> ViewWorth | None:
    """Returns a model of what each view adds to held-out cases, found by hiding it."""
    task = runner.task
    records = runner.records
    if len(records.schema.sub_bags) < 2:
        return None
    batches = list(_score_with_hidden_views(runner, member, seed))
    if not batches:
        return None
    bags = np.concatenate([batch.bags for batch in batches])
    is_shown = np.concatenate([batch.is_shown for batch in batches])
    scores = np.concatenate([batch.scores for batch in batches])
    truth = task.truth(records, bags)

    # `bag_losses` calibrates the scores that it is given, so all of them go in one call.
    repeated_truth = truth.of_bags(np.repeat(np.arange(len(bags)), scores.shape[1]))
    losses = task.bag_losses(np.concatenate(scores), repeated_truth).reshape(scores.shape[:2])
    # The root keeps a few hopeless cases from outweighing those that a view would settle.
    root_losses = np.sqrt(np.maximum(losses, 0))
    # A view's gain is the rise in loss without it. That is unknown (NaN) for a view that the bag
    # lacks, and for its only one.
    can_hide = is_shown & (is_shown.sum(axis=1, keepdims=True) > 1)
    gains = np.where(can_hide, root_losses[:, 1:] - root_losses[:, :1], np.nan)
    # A view's worth may depend on the class. An amount has none, so it gets zeros.
    classes = truth.targets if task.marks_classes else np.zeros_like(truth.targets)
    return ViewWorth.fit(classes, is_shown, gains)


def _score_with_hidden_views(
    runner: TrialRunner, member: CandidateMember, seed: int
) -> Iterator[_HiddenViews]:
    """Yields batches of held-out bags, scored with each of their views hidden in turn.

    Each bag starts with all its views. It may come again starting with a random subset of two or
    more, since the cases that are flagged often lack views.
    """
    random = np.random.default_rng(seed)
    view_numbers = np.arange(len(runner.records.schema.sub_bags))
    most_bags = _MOST_VIEW_WORTH_CASES // len(member.trials)
    for trial in member.trials:
        network, data = runner.opened(trial)
        score = data.head(network)
        bags = np.sort(random.permutation(trial.held_out)[:most_bags])
        for plan, batch in data.embedded(network, bags):
            all_views = runner.records.counts[plan.bags] > 0
            fewer_views = all_views & (random.random(all_views.shape) < _CHANCE_TO_KEEP_A_VIEW)
            every_bag = np.ones(len(plan.bags), bool)
            has_usable_subset = (fewer_views != all_views).any(axis=1) & (
                fewer_views.sum(axis=1) > 1
            )
            for is_shown, is_kept in ((all_views, every_bag), (fewer_views, has_usable_subset)):
                if not is_kept.any():
                    continue
                masks = [is_shown, *(is_shown & (view_numbers != view) for view in view_numbers)]
                scores = [
                    score(batch._replace(slots=np.where(mask[..., None], plan.slots, EMPTY)))
                    for mask in masks
                ]
                stacked = np.stack(scores, axis=1)
                yield _HiddenViews(plan.bags[is_kept], is_shown[is_kept], stacked[is_kept])
