"""The calibrated model of what a recipe chose."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.methods.named_classes import FEW_LABELS, needs_names, unlabelled_pool
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.review.other_reasons import other_reasons
from nested_mil_tf.review.reasons import UnfamiliarViews
from nested_mil_tf.tasks.base import Calibration, HeldOut
from nested_mil_tf.tasks.labels import LabelTask
from nested_mil_tf.training.drift import for_the_time_to_come
from nested_mil_tf.trials.outcome import Chosen, ScoredBags
from nested_mil_tf.trials.runner import TrialRunner
from nested_mil_tf.trials.scoring import cells_of, scores_of

_STAND_INS = 1000


def held_out_cases(runner: TrialRunner, chosen: Chosen) -> HeldOut:
    held_out = _with_truth(runner, chosen, chosen.held_out)
    held_out = held_out._replace(served_moves=chosen.served_moves)
    if (dates := runner.records.dates) is None:
        return held_out
    return for_the_time_to_come(runner.task, held_out, dates[held_out.bags])


def untagged_cases(runner: TrialRunner, retagged: TrialRunner, chosen: Chosen) -> HeldOut:
    """The held-out cases, with the change in their scores that the tagger's views make."""
    held_out = held_out_cases(runner, chosen)
    before, after = (scores_of(own, chosen, held_out.bags, True)[0] for own in (runner, retagged))
    reasons = _other_reasons(runner, chosen, held_out.bags, retagged.records.counts)
    return held_out._replace(scores=held_out.scores + after - before, other_reasons=reasons)


def _with_truth(runner: TrialRunner, chosen: Chosen, scored: ScoredBags) -> HeldOut:
    records, task, bags = runner.records, runner.task, scored.bags
    return HeldOut(
        *scored,
        truth=task.truth(records, bags),
        folds=runner.workspace.folds.numbers[bags],
        trained_on=task.truth(records, chosen.seen),
        groups=records.group_numbers[bags],
        recorded=task.recorded(records, bags).targets,
        is_evidence=records.fair(bags) & ~np.isin(bags, chosen.scored_in_int8),
        is_forward=runner.workspace.folds.is_forward,
        other_reasons=_other_reasons(runner, chosen, bags, records.counts),
    )


def _other_reasons(
    runner: TrialRunner, chosen: Chosen, bags: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """`counts` holds each view's instances as they are answered, for all the records' bags."""
    has_odd_cell = np.zeros(len(bags), bool)
    if chosen.stack and len(bags):
        encoder = chosen.stack.experts.encoder
        cells = encoder.read(cells_of(runner.records, bags))
        has_odd_cell = encoder.strange(cells).numpy().any(axis=1)
    known = known_bags(runner, chosen)
    return other_reasons(runner.records, known, bags, counts[bags] > 0, has_odd_cell)


def known_bags(runner: TrialRunner, chosen: Chosen) -> np.ndarray:
    """Those that show the model what is usual."""
    return np.union1d(chosen.seen, unlabelled_pool(runner.records))


def flags_of(runner: TrialRunner, options: TrainOptions) -> dict[str, Any]:
    """With the name by which a table of costs knows the target."""
    return options.given() | {"target": runner.records.description.target_name}


def to_model(runner: TrialRunner, chosen: Chosen, options: TrainOptions) -> TargetModel:
    records, task, parts = runner.records, runner.task, chosen.candidate.parts
    return TargetModel(
        data=records.description,
        task=task,
        members=[runner.stored_member(part.served, part.weight) for part in parts],
        calibration=_calibration(runner, chosen, flags_of(runner, options)),
        views=UnfamiliarViews.fitted(records.counts[known_bags(runner, chosen)] > 0),
        stack=chosen.stack,
    )


def _calibration(runner: TrialRunner, chosen: Chosen, flags: Mapping[str, Any]) -> Calibration:
    """With no bag held out, training bags stand in. They show where the scores lie, but a network
    may only have learnt them by heart, so half of them get another's target. They prove no bar."""
    task, held_out = runner.task, held_out_cases(runner, chosen)
    is_named = runner.records.description.class_descriptions and chosen.candidate.config.reads_names
    if is_named and (needs_names(runner.records) or held_out.is_evidence.sum() < FEW_LABELS):
        return cast(LabelTask, task).uncalibrated(held_out, flags)
    if len(held_out.bags):
        return task.calibrate(held_out, flags)
    random = np.random.default_rng(0)
    bags = np.sort(random.permutation(chosen.seen)[:_STAND_INS])
    scores, error_cues = scores_of(runner, chosen, bags)
    rows = np.tile(np.arange(len(bags)), _STAND_INS // len(bags))
    twice, half_shuffled = np.tile(rows, 2), np.append(rows, random.permutation(rows))
    own = _with_truth(runner, chosen, ScoredBags(bags, scores, error_cues)).of_rows(twice)
    stand_ins = own._replace(truth=task.truth(runner.records, bags[half_shuffled]))
    return task.aimed(task.calibrate(stand_ins, flags), held_out, flags)
