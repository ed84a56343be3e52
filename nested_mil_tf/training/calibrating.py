"""Turning an ensemble into a model: calibrating its scores, and fitting the review policy."""

from dataclasses import replace
from typing import cast

import numpy as np

from nested_mil_tf.calibration.base import Calibration
from nested_mil_tf.calibration.calibration_set import CalibrationSet
from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.calibration.policy.review_policy import TargetPolicy
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.methods.named_classes import FEW_LABELS, needs_class_descriptions
from nested_mil_tf.review.other_reasons import other_reasons
from nested_mil_tf.review.reasons import UnfamiliarViews
from nested_mil_tf.tasks.labels import LabelTask
from nested_mil_tf.training.drift import extrapolate_drift
from nested_mil_tf.training.ensemble import Ensemble
from nested_mil_tf.training.settled_amounts import SettledCases
from nested_mil_tf.training.tagging import Tagging
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.records import Records

_MOST_STAND_IN_BAGS = 1000


def calibration_cases(
    runner: TrialRunner, ensemble: Ensemble, settled: SettledCases | None = None
) -> CalibrationSet:
    """Returns the ensemble's out-of-fold scores, with all that a calibration needs beside them."""
    cases = _held_out_cases(runner, ensemble)
    return settled.joined(cases, runner, ensemble) if settled else cases


def _held_out_cases(runner: TrialRunner, ensemble: Ensemble) -> CalibrationSet:
    """Returns the calibration set of the cases that the ensemble's folds held out."""
    records = runner.records
    task = runner.task
    folds = runner.workspace.folds
    bags = ensemble.out_of_fold.bags
    cases = CalibrationSet(
        bags=bags,
        scores=ensemble.out_of_fold.scores,
        error_cues=ensemble.error_cues,
        truth=task.truth(records, bags),
        folds=folds.numbers[bags],
        trained_on=task.truth(records, ensemble.seen_bags),
        groups=records.group_numbers[bags],
        recorded=task.recorded(records, bags).targets,
        is_evidence=records.is_fair_sample(bags) & ~np.isin(bags, ensemble.scored_in_int8),
        is_forward=folds.is_forward,
        other_reasons=_chances_of_other_reasons(records, ensemble, records.counts[bags] > 0),
        served_moves=ensemble.served_moves,
        float32_moves=ensemble.float32_moves,
    )
    if records.dates is None:
        return cases
    return extrapolate_drift(task, cases, records.dates[bags])


def calibrate_model(
    runner: TrialRunner,
    ensemble: Ensemble,
    policy: TargetPolicy,
    tagging: Tagging | None = None,
    settled: SettledCases | None = None,
) -> TargetModel:
    """Returns the ensemble as a model that can answer, and flag answers as the policy asks."""
    records = runner.records
    return TargetModel(
        schema=records.schema,
        task=runner.task,
        members=[runner.stored_member(member.served, member.weight) for member in ensemble.members],
        calibration=_fit_calibration(runner, ensemble, policy, settled),
        views=UnfamiliarViews.fitted(records.counts[ensemble.familiar_bags] > 0),
        stack=ensemble.stack,
        tagger=tagging.tagger_for(runner, ensemble) if tagging else None,
        trained_on=records.info,
    )


def untagged_calibration_cases(
    runner: TrialRunner, ensemble: Ensemble, tagging: Tagging | None, settled: SettledCases | None
) -> CalibrationSet | None:
    """Returns the calibration cases as they would be if the tagger had given all their views.

    Without a tagger, or without such cases, it returns None.
    """
    if tagging is None or not len(ensemble.out_of_fold.bags):
        return None
    cases = _held_out_cases(runner, ensemble)
    retagged = tagging.as_if_untagged(runner, ensemble)
    retagged_runner = runner.with_workspace(runner.workspace.with_records(retagged, cases.bags))
    # The column models trained on these bags, so these scores are not out of fold. Only the change
    # that retagging makes is added to the true out-of-fold scores.
    before, _ = ensemble.score(runner, cases.bags, by_folds=True)
    after, _ = ensemble.score(retagged_runner, cases.bags, by_folds=True)
    chances = _chances_of_other_reasons(runner.records, ensemble, retagged.counts[cases.bags] > 0)
    cases = replace(cases, scores=cases.scores + after - before, other_reasons=chances)
    return settled.joined(cases, runner, ensemble) if settled else cases


def _fit_calibration(
    runner: TrialRunner, ensemble: Ensemble, policy: TargetPolicy, settled: SettledCases | None
) -> Calibration:
    """Returns the calibration and its review rule, fitted on the held-out cases if they allow it.

    A model that starts from the classes' names and has few labels stays uncalibrated. If no case
    was held out, training cases stand in for the calibration, and every answer is flagged.
    """
    records = runner.records
    task = runner.task
    cases = calibration_cases(runner, ensemble, settled)
    leans_on_names = (
        records.schema.target.class_descriptions and ensemble.candidate.config.uses_class_names
    )
    if leans_on_names and (
        needs_class_descriptions(records) or cases.is_evidence.sum() < FEW_LABELS
    ):
        return cast(LabelTask, task).uncalibrated(cases, policy)
    if len(cases.bags):
        return task.calibrate(cases, policy)
    # Stand-ins prove no threshold, so the review rule is fitted on no cases.
    stand_ins = _stand_in_cases(runner, ensemble)
    if settled:
        error_cues = settled.with_answers(stand_ins.error_cues, stand_ins.bags)
        stand_ins = replace(stand_ins, error_cues=error_cues)
    calibration = task.calibrate(stand_ins, policy)
    return task.apply_policy(calibration, cases, policy)


def _stand_in_cases(runner: TrialRunner, ensemble: Ensemble) -> CalibrationSet:
    """Returns training bags, repeated, to calibrate on when no bag was held out.

    They show the range of the scores. But a network may only have memorised them, so half of the
    rows get the target of a random bag, which keeps the calibration from being too sure.
    """
    random = np.random.default_rng(0)
    bags = np.sort(random.permutation(ensemble.seen_bags)[:_MOST_STAND_IN_BAGS])
    scores, error_cues = ensemble.score(runner, bags)
    as_if_held_out = replace(
        ensemble,
        out_of_fold=OutOfFoldScores(bags, scores),
        error_cues=error_cues,
        served_moves=None,  # These scores are the served model's already, and need no shift.
    )
    cases = _held_out_cases(runner, as_if_held_out)
    rows = np.tile(np.arange(len(bags)), _MOST_STAND_IN_BAGS // len(bags))
    half_shuffled = np.append(rows, random.permutation(rows))
    return replace(cases.of_rows(np.tile(rows, 2)), truth=cases.truth.of_bags(half_shuffled))


def _chances_of_other_reasons(
    records: Records, ensemble: Ensemble, present: np.ndarray
) -> np.ndarray:
    """Returns each out-of-fold bag's chance [bags] of being flagged for any reason but doubt.

    Such reasons are rare views, a strange cell, a reused photo or an unfamiliar one. `present`
    [bags, sub_bags] marks the views that each bag is answered with.
    """
    bags = ensemble.out_of_fold.bags
    return other_reasons(records, ensemble.familiar_bags, bags, present, ensemble.has_odd_cell)
