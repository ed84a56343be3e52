"""Whether later cases are harder than earlier ones, and what follows from that.

The cases are cut by date into `FOLDS` equal parts, each of which is called a period.
"""

import logging
import shlex
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.calibration_set import CalibrationSet
from nested_mil_tf.calibration.statistics import effective_sample_size
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.learners.linear import LinearLearner
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.tabular.encoder import ColumnEncoder
from nested_mil_tf.tasks.base import Task
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.training.features import (
    can_summarise,
    cells_of,
    fit_feature_pooling,
    summarise_bags,
)
from tf_records.splitting.folds import FOLDS, Fold, validation_split
from tf_records.splitting.time_order import shares_before

_log = logging.getLogger(__name__)
_STANDARD_ERRORS = 2.0
# The rise in the loss is projected this many periods ahead. That is more than one, since mistakes
# among sure answers grow faster than the loss does.
_PERIODS_AHEAD = 3
_LEAST_CASES = 100
_MOST_CASES_TO_TEST = 2000
_LEAST_MEAN_LOSS = 1e-9


class Drift(NamedTuple):
    """An input column of dates, by which later cases are clearly harder."""

    column: str
    dates: np.ndarray
    """Its cell in every bag of the records."""


def find_drift(workspace: Workspace, config: ModelConfig) -> Drift | None:
    """Returns the first input column of dates by which later cases are clearly harder, or None.

    A linear model scores the latest fifth of the cases from the earlier ones, and all cases in
    random folds. There is drift if the first loss is clearly the higher. Records with dates of
    their own are not tested, since their folds go forward in time anyway.
    """
    records = workspace.records
    task = workspace.task
    date_columns = [column.name for column in records.schema.columns if column.kind == "date"]
    bags = workspace.bags[records.is_fair_sample(workspace.bags)]
    if records.dates is not None or not date_columns or len(bags) < _LEAST_CASES:
        return None
    bags = np.sort(np.random.default_rng(0).permutation(bags)[:_MOST_CASES_TO_TEST])
    features = _features(workspace, config, bags)
    targets = Targets.of_bags(task, records, bags)
    groups = records.group_numbers[bags]
    at_random = LinearLearner().fit(features, targets, workspace.folds.of_rows(bags)).out_of_fold
    for column in date_columns:
        dates = np.array([entry.columns.get(column, "") for entry in records.entries])
        latest = np.flatnonzero(dates[bags] >= _start_of_latest_period(dates[bags]))
        earlier = np.flatnonzero(~np.isin(groups, groups[latest]))
        if not (len(latest) and len(earlier) and len(at_random.bags)):
            continue
        forward = LinearLearner().fit(features, targets, [(earlier, latest)]).out_of_fold
        # `bag_losses` calibrates the scores that it is given, so both sets go in one call.
        truth = targets.truth.of_bags(np.append(latest, at_random.bags))
        losses = task.bag_losses(np.vstack([forward.scores, at_random.scores]), truth)
        forward_losses, random_losses = np.split(losses, [len(latest)])
        variance = _variance_of_mean(forward_losses, groups[latest])
        variance += _variance_of_mean(random_losses, groups[at_random.bags])
        if forward_losses.mean() - random_losses.mean() > _STANDARD_ERRORS * variance**0.5:
            return Drift(column, dates)
    return None


def go_forward_in_time(
    workspace: Workspace, split: Fold, drift: Drift, seed: int
) -> tuple[Workspace, Fold]:
    """Warns of the drift, and returns a workspace with its dates and a split at the latest ones."""
    _log.warning(
        "Later cases are clearly harder, by the column %r. So the held-out figures and the promise "
        "come from models of earlier cases. The test cases were drawn from all dates, and flatter "
        "the model: give `records` --date_column=%s to test on the latest.",
        drift.column,
        shlex.quote(drift.column),
    )
    records = workspace.records.view()
    records.dates = drift.dates
    bags = np.sort(np.concatenate(split))
    return workspace.with_records(records), validation_split(records, bags, FOLDS, seed)


def extrapolate_drift(task: Task, cases: CalibrationSet, dates: np.ndarray) -> CalibrationSet:
    """Returns the cases with only the latest period as evidence, if their losses rise with time.

    The rise is then taken to go on. It need not be clear: one too slight to prove is enough to
    break a promise. `dates` has the date of each case.
    """
    is_evidence = cases.is_evidence
    if is_evidence.sum() < _LEAST_CASES or len(set(dates[is_evidence])) < 2:
        return cases
    # Time runs from 0 to 1 over the cases, so one period is 1 / FOLDS long.
    times = shares_before(dates[is_evidence], dates[is_evidence])
    losses = task.bag_losses(cases.scores, cases.truth)[is_evidence]
    slope = np.cov(times, losses)[0, 1] / times.var(ddof=1)
    if slope <= 0:
        return cases
    is_latest = is_evidence & (dates >= _start_of_latest_period(dates[is_evidence]))
    growth_a_period = 1 + slope / FOLDS / max(losses.mean(), _LEAST_MEAN_LOSS)
    return replace(cases, is_evidence=is_latest, growth=float(growth_a_period**_PERIODS_AHEAD))


def _start_of_latest_period(dates: np.ndarray) -> np.generic:
    """Returns the date on which the latest period, the last fifth of the cases, begins."""
    return np.sort(dates)[len(dates) * (FOLDS - 1) // FOLDS]


def _features(workspace: Workspace, config: ModelConfig, bags: np.ndarray) -> np.ndarray:
    """Returns the features of the bags' columns, and of their instances if those can be pooled."""
    cells = cells_of(workspace.records, bags)
    column_encoder = ColumnEncoder.fitted(workspace.records.schema.columns, cells)
    features = column_encoder.features(column_encoder.read(cells))
    encoder = workspace.encoder(config)
    if not can_summarise(encoder):
        return features
    summary = fit_feature_pooling(workspace, encoder, bags)
    return np.hstack([features, summarise_bags(workspace, encoder, summary, bags)])


def _variance_of_mean(losses: np.ndarray, groups: np.ndarray) -> float:
    """Returns the variance of the losses' mean, where cases of one group are not independent."""
    return losses.var() / effective_sample_size(groups)
