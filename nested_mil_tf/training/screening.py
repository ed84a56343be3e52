"""Fitting a chosen model's checks: what is familiar, what a view is worth, and the photo index."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import tensorflow as tf

from nested_mil_tf.inference.held_out import save_edited_copies
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.review.copies import copy_bar
from nested_mil_tf.review.other_cases import index_other_cases
from nested_mil_tf.review.out_of_distribution import OutOfDistribution
from nested_mil_tf.review.photo_index import Described, PhotoIndex
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.train_loop.network import Network
from nested_mil_tf.train_loop.trial_data import TrialData
from nested_mil_tf.training.calibrated import known_bags
from nested_mil_tf.training.learning_curve import Curve, learning_curve
from nested_mil_tf.training.view_gains import fit_view_worth
from nested_mil_tf.trials.outcome import Chosen
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.bag import Bag
from tf_records.records import Records
from tf_records.splitting.folds import row_folds

_log = logging.getLogger(__name__)
_MOST_INSTANCES = 10_000
_LEAST_BAGS = 20
_PHOTOS_FOR_THE_COPY_BAR = 500
_MOST_RARE_SHARE = 0.05

Opened = tuple[Network, TrialData]
Features = tuple[np.ndarray, np.ndarray]
"""Each instance's bag, and its features [instances, width]."""


def with_screening(
    model: TargetModel, runner: TrialRunner, chosen: Chosen, run: RunFolder, seed: int
) -> tuple[TargetModel, Curve]:
    """Also writes the run's index of its photos, and draws a curve from the same features."""
    _log.info("Fitting the checks for review.")
    records, part = runner.records, chosen.candidate.leading
    view_worth = fit_view_worth(runner, part, seed)
    network, data = runner.opened(part.served)

    def features_of(bags: np.ndarray, opened: Opened = (network, data)) -> Iterator[Features]:
        network, data = opened
        for layout, batch in data.embedded(network, bags):
            own = network.overviews(tf.constant(batch.instances), batch.extras).numpy()
            yield records.locate(layout.rows)[0], own

    bags = known_bags(runner, chosen)
    bags = bags[records.counts[bags].any(axis=1)]
    sample = _sample(runner, bags, seed)
    owners, features = map(np.concatenate, zip(*features_of(sample), strict=True))
    # A backbone that has learnt these labels would flatter every point.
    curve = [] if part.config.fine_tune else learning_curve(runner, owners, features, seed)
    if run.holder:  # What is familiar, and what is a copy, is the same for every target.
        return replace(model, view_worth=view_worth), curve
    familiarity, oddness = _fitted(runner, owners, features, data.trial.encoder.same_units)

    def of_other_targets() -> Iterator[Features]:
        """Of the training cases that are blank in this one."""
        blank = [
            e.further and e.counts and e.split != "test" and not e.has_target
            for e in records.entries
        ]
        if len(others := np.flatnonzero(list(map(bool, blank)))):
            its_runner = TrialRunner(runner.workspace.of_some(others), run.path)
            yield from features_of(others, its_runner.opened(part.served))

    def described() -> Iterator[tuple[Bag, Described]]:
        rest = chain(features_of(np.setdiff1d(bags, sample)), of_other_targets())
        others = ((its_owners, own, familiarity.oddness(own).numpy()) for its_owners, own in rest)
        for its_owners, own, its_oddness in chain([(owners, features, oddness)], others):
            rows = records.rows(np.unique(its_owners))
            # A photo that the backbone never saw has another's features.
            is_seen = records.stand_ins(rows, part.config.photos_a_view) == rows
            its_oddness = np.where(is_seen, its_oddness, its_oddness.min())
            prints = familiarity.prints(own).numpy()
            for bag in np.unique(its_owners):
                marked = its_owners == bag
                yield records.read(bag), Described(prints[marked], its_oddness[marked])

    model = replace(model, familiarity=familiarity, view_worth=view_worth)
    if not records.holds_photos:
        return model, curve
    PhotoIndex.write(run.photo_index, described())
    index_other_cases(run.photo_index, records)
    likenesses = _likenesses(records, bags, run, seed)
    bar = copy_bar(np.array(list(chain(*likenesses.values()))))
    save_edited_copies(_share_with_edited_copies(records, bags, likenesses, bar), run)
    return replace(model, copy_bar=bar), curve


def _likenesses(
    records: Records, bags: np.ndarray, run: RunFolder, seed: int
) -> dict[int, list[float]]:
    """Returns, for a sample of the bags, each photo's highest likeness to another case's."""
    shuffled, likenesses, count = np.random.default_rng(seed).permutation(bags), {}, 0
    with PhotoIndex(run.photo_index) as index:
        for position, bag in zip(shuffled, records.read_all(shuffled), strict=True):
            if described := index.stored(bag):
                likenesses[position] = index.likenesses(bag, described)
                count += len(likenesses[position])
            if count >= _PHOTOS_FOR_THE_COPY_BAR:
                break
    return likenesses


def _share_with_edited_copies(
    records: Records, bags: np.ndarray, likenesses: dict[int, list[float]], bar: float
) -> float:
    """Returns the share of cases whose reuse of a photo the records' hashes do not show."""
    holders = Counter(chain(*(set(records.entries[bag].photo_hashes) for bag in bags)))
    alike = sum(
        max(scores, default=0) >= bar
        and all(holders[digest] == 1 for digest in records.entries[bag].photo_hashes)
        for bag, scores in likenesses.items()
    )
    # A copy and its original are both alike, and only the later one is flagged.
    return alike / 2 / max(len(likenesses), 1)


def _sample(runner: TrialRunner, bags: np.ndarray, seed: int) -> np.ndarray:
    """Without the odd few of a class too rare to have been learnt: its like should be flagged."""
    if runner.task.marks_classes:
        targets = runner.records.targets(bags) > 0
        is_rare = targets.sum(axis=0) < 2 * FEWEST_CASES
        only_rare = targets.any(axis=1) & ~targets[:, ~is_rare].any(axis=1)
        bags = bags[~only_rare] if only_rare.mean() <= _MOST_RARE_SHARE else bags
    shuffled = np.random.default_rng(seed).permutation(bags)
    fits = np.cumsum(runner.records.counts[shuffled].sum(axis=1)) <= _MOST_INSTANCES
    return np.sort(shuffled[: max(fits.sum(), _LEAST_BAGS)])


def _fitted(
    runner: TrialRunner, owners: np.ndarray, features: np.ndarray, same_units: bool
) -> tuple[OutOfDistribution, np.ndarray]:
    """With each instance's oddness, by a fit that never saw its case or that case's group."""
    whole, bags = OutOfDistribution.fitted(features, owners, same_units), np.unique(owners)
    oddness = whole.oddness(features).numpy()
    folds = row_folds(runner.workspace.folds.numbers[owners])
    if len(bags) < _LEAST_BAGS or not folds:
        return whole, oddness
    for others, own in folds:
        without = OutOfDistribution.fitted(
            features[others], owners[others], same_units, with_prints=False
        )
        oddness[own] = without.oddness(features[own])
    return whole.with_bars(oddness, owners), oddness
