"""Whether later cases are harder than earlier ones, and what follows from that."""

import numpy as np
from scipy import stats

from nested_mil_tf.calibration.shares import pieces_of_evidence
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.learners.linear import fit_linear
from nested_mil_tf.learners.objective import Objective
from nested_mil_tf.tabular.encoder import ColumnEncoder
from nested_mil_tf.tasks.base import HeldOut, Task
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.trials.scoring import adapted_summary, cells_of, summaries
from tf_records.splitting.folds import FOLDS, row_folds
from tf_records.splitting.time_order import shares_before

_STANDARD_ERRORS = 2.0
# Mistakes among sure answers grow faster than the loss does.
_PERIODS_AHEAD = 3
_LEAST_CASES, _MOST_CASES = 100, 2000


def for_the_time_to_come(task: Task, held_out: HeldOut, dates: np.ndarray) -> HeldOut:
    """If losses rise with time, only the latest period is evidence, and the rise is to go on.

    The rise need not be clear: one too slight to prove is enough to break a promise.
    """
    fair = held_out.is_evidence
    if fair.sum() < _LEAST_CASES or len(set(dates[fair])) < 2:
        return held_out
    before, losses = (
        shares_before(dates, dates[fair]),
        task.bag_losses(held_out.scores, held_out.truth),
    )
    trend = stats.linregress(before[fair], losses[fair])
    if trend.slope <= 0:
        return held_out
    latest = fair & (dates >= _start_of_latest_period(dates[fair]))
    growth = (1 + trend.slope / FOLDS / max(losses[fair].mean(), 1e-9)) ** _PERIODS_AHEAD
    return held_out._replace(is_evidence=latest, growth=float(growth))


def drifting_dates(workspace: Workspace, config: ModelConfig) -> tuple[str, np.ndarray] | None:
    """The first input column of dates by which later cases are clearly harder, and its cells.

    A linear model answers the latest fifth from the rest, and each fold from the other folds.
    """
    records, task = workspace.records, workspace.task
    names = [column.name for column in records.description.columns if column.kind == "date"]
    bags = workspace.bags[records.fair(workspace.bags)]
    if records.dates is not None or not names or len(bags) < _LEAST_CASES:
        return None
    bags = np.sort(np.random.default_rng(0).permutation(bags)[:_MOST_CASES])
    features, truth = _features(workspace, config, bags), task.truth(records, bags)
    objective, groups = Objective.of(task, truth), records.group_numbers[bags]
    at_random = fit_linear(features, objective, row_folds(workspace.folds.numbers[bags])).scores
    for name in names:
        dates = np.array([entry.columns.get(name, "") for entry in records.entries])
        latest = np.flatnonzero(dates[bags] >= _start_of_latest_period(dates[bags]))
        earlier = np.flatnonzero(~np.isin(groups, groups[latest]))
        if not (len(latest) and len(earlier)):
            continue
        forward = fit_linear(features, objective, [(earlier, latest)]).scores[latest]
        rows = np.append(latest, np.arange(len(bags)))
        losses = task.bag_losses(np.vstack([forward, at_random]), truth.of_bags(rows))
        of_latest, of_all = np.split(losses, [len(latest)])
        if _is_clearly_higher((of_latest, groups[latest]), (of_all, groups)):
            return name, dates
    return None


def _start_of_latest_period(dates: np.ndarray) -> np.generic:
    """Returns the last date from which on there is a whole fold's share of the cases."""
    return np.sort(dates)[len(dates) * (FOLDS - 1) // FOLDS]


def _features(workspace: Workspace, config: ModelConfig, bags: np.ndarray) -> np.ndarray:
    """Of the columns, and of the instances too if their encoder is frozen and sees them whole."""
    cells, encoder = cells_of(workspace.records, bags), workspace.encoder(config)
    columns = ColumnEncoder.fitted(workspace.records.description.columns, cells)
    parts = [columns.features(columns.read(cells)).numpy()]
    if encoder.frozen and not encoder.has_regions:
        parts.append(summaries(workspace, encoder, adapted_summary(workspace, encoder, bags), bags))
    return np.hstack(parts)


def _is_clearly_higher(*samples: tuple[np.ndarray, np.ndarray]) -> bool:
    """The first mean than the second. Each sample is its losses and their groups."""
    if not all(len(losses) for losses, _ in samples):
        return False
    variance = sum(losses.var() / pieces_of_evidence(groups) for losses, groups in samples)
    return bool(samples[0][0].mean() - samples[1][0].mean() > _STANDARD_ERRORS * variance**0.5)
