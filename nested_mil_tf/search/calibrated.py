"""The calibrated model of what a recipe chose."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nested_mil_tf.checks.reasons import UnfamiliarViews
from nested_mil_tf.model.model import Model
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.search.outcome import Chosen
from nested_mil_tf.search.runner import TrialRunner
from nested_mil_tf.search.scoring import scores_of
from nested_mil_tf.tasks.base import Calibration, ErrorCues, HeldOut

_STAND_INS = 1000


def held_out_cases(runner: TrialRunner, chosen: Chosen) -> HeldOut:
    records, task, own = runner.records, runner.task, chosen.held_out
    truth, trained_on = task.truth(records, own.bags), task.truth(records, chosen.seen)
    return HeldOut(*own, truth, runner.workspace.folds[own.bags], trained_on)


def to_model(runner: TrialRunner, chosen: Chosen, options: TrainOptions) -> Model:
    records, task, parts = runner.records, runner.task, chosen.candidate.parts
    return Model(
        data=records.description,
        task=task,
        members=[runner.stored_member(part.served, part.weight) for part in parts],
        calibration=_calibration(runner, chosen, options.given()),
        views=UnfamiliarViews.fitted(records.counts[chosen.seen] > 0),
        stack=chosen.stack,
    )


def _calibration(runner: TrialRunner, chosen: Chosen, flags: Mapping[str, Any]) -> Calibration:
    """With no bag held out, training bags stand in. They show where the scores lie, but a network
    may only have learnt them by heart, so half of them get another's target. They prove no bar."""
    task, held_out = runner.task, held_out_cases(runner, chosen)
    if len(held_out.bags):
        return task.calibrate(held_out, flags)
    random = np.random.default_rng(0)
    bags = np.sort(random.permutation(chosen.seen)[:_STAND_INS])
    scores, error_cues = scores_of(runner, chosen, bags)
    rows = np.tile(np.arange(len(bags)), _STAND_INS // len(bags))
    twice, half_shuffled = np.tile(rows, 2), np.append(rows, random.permutation(rows))
    stand_ins = held_out._replace(
        scores=scores[twice],
        error_cues=ErrorCues(*(np.asarray(part)[twice] for part in error_cues)),
        truth=task.truth(runner.records, bags[half_shuffled]),
        folds=runner.workspace.folds[bags[twice]],
    )
    return task.aimed(task.calibrate(stand_ins, flags), held_out, flags)
