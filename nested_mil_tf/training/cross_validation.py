"""`train --folds`: a model for each outer fold, made without its bags and scored on them."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.calibration.policy.review_policy import TargetPolicy
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.reports.metrics import (
    cross_validated_metrics,
    format_beside_baseline,
    measurement_conditions,
)
from nested_mil_tf.reports.results import make_results, save_folds
from nested_mil_tf.runs.run_folder import TargetFolder
from nested_mil_tf.training.calibrating import calibrate_model
from nested_mil_tf.training.ensemble import Ensemble
from nested_mil_tf.training.recipes import TrainingPlan, deal_folds, fit_ensemble
from nested_mil_tf.training.settled_amounts import SettledCases
from nested_mil_tf.trials.runner import TrialRunner
from nested_mil_tf.trials.search import Search
from tf_records import storage
from tf_records.records import Records
from tf_records.splitting.folds import Fold, group_count, make_folds, validation_split

_log = logging.getLogger(__name__)
# One in so many of an outer fold's training cases is for validation.
_VALIDATION_PARTS = 7

FoldEnsembles = Iterator[tuple[TrialRunner, Ensemble]]
"""For each outer fold, the ensemble that never saw it, and the runner that has its inner folds."""


def validated_bags(records: Records) -> np.ndarray:
    """Returns the bags to cross-validate on: the labelled ones, less a test split from the source.

    A test split that `records` drew by itself is not protected, and joins the folds.
    """
    if records.info.source_names_test:
        return records.labelled("train", "validation")
    return records.labelled("train", "validation", "test", "unused")


def cross_validate(
    runner: TrialRunner,
    plan: TrainingPlan,
    fold_count: int,
    policy: TargetPolicy,
    folder: TargetFolder,
) -> dict[str, Any]:
    """Writes the outer folds' answers and metrics.json, and returns the numbers in that."""
    records = runner.records
    settled = None
    if runner.task.fixed:
        settled = SettledCases.of_run(folder.run, records, runner.task.fixed, by_folds=True)
    # A fold is tested on the cases whose amount a class settles too, and does not learn from them.
    tested = settled.records if settled else records
    tested_folds = make_folds(tested, validated_bags(tested), fold_count, plan.seed)
    folds = [
        (train[records.has_target[train]], rest[records.has_target[rest]])
        for train, rest in tested_folds
    ]
    # With nothing to choose, no stack and no dates, a fold needs no inner folds: the other outer
    # folds' scores can calibrate it.
    if plan.sole_config and not records.schema.columns and records.dates is None:
        ensembles = _train_one_network_a_fold(runner, plan.sole_config, folds)
    else:
        ensembles = _run_recipe_on_each_fold(runner, plan, folds)
    results = []
    for (fold_runner, ensemble), (train, held_out) in zip(ensembles, tested_folds, strict=True):
        bags = held_out[records.is_fair_sample(held_out)]
        if settled:
            settled = replace(settled, bags=train[~records.has_target[train]])
            ensemble = replace(ensemble, settled_bags=settled.bags)
            bags = np.intersect1d(bags, settled.answered_bags)
        model = calibrate_model(fold_runner, ensemble, policy, settled=settled)
        if len(bags):
            scores, error_cues = ensemble.score(fold_runner, bags)
            if settled:
                error_cues = settled.with_answers(error_cues, bags)
            estimates = np.asarray(model.calibration.estimates(scores, error_cues))
            results.append(make_results(model, tested, bags, estimates, records.counts[bags] > 0))
    save_folds(folder, results)
    metrics = {**measurement_conditions("folds"), **cross_validated_metrics(results, model)}
    storage.write_json(folder.file("metrics.json"), metrics)
    name = runner.task.headline
    _log.info(
        "%d folds: %s %.3f, spread %.3f", len(folds), name, metrics[name], metrics[f"{name}_std"]
    )
    _log.info(
        "The folds' models: %s", format_beside_baseline(metrics, metrics["constant_baseline"])
    )
    return {key: value for key, value in metrics.items() if type(value) in (int, float)}


def _run_recipe_on_each_fold(
    runner: TrialRunner, plan: TrainingPlan, folds: Sequence[Fold]
) -> FoldEnsembles:
    """Yields what the whole recipe makes of each fold's training bags, dealt into inner folds."""
    for number, (train, _) in enumerate(folds, 1):
        split = inner_split(runner.records, train, plan.seed)
        fold_runner = runner.with_folds(deal_folds(runner.workspace, split, plan))
        yield fold_runner, fit_ensemble(fold_runner, plan, split, prefix=f"cv{number}/")
        _log.info("Fold %d of %d is done.", number, len(folds))


def _train_one_network_a_fold(
    runner: TrialRunner, config: ModelConfig, folds: Sequence[Fold]
) -> FoldEnsembles:
    """Yields each fold's network, with the other folds' out-of-fold scores to calibrate it on."""
    _log.info("Training on each of %d folds.", len(folds))
    candidate = Search(runner, "cv/", folds, announce=False).attempt(config.label(), config)
    no_scores = OutOfFoldScores.from_folds([], runner.task.outputs)
    for trial in candidate.leading.trials:
        # As `refit`, this fold's trial is the served network. The bags that it holds out are the
        # outer fold's, so they are dropped from it, or `Ensemble.seen_bags` would count them.
        member = replace(candidate.leading, refit=replace(trial, out_of_fold=no_scores))
        on_other_folds = candidate.on(trial.train)
        yield runner, Ensemble.of_candidate(replace(on_other_folds, members=[member]))


def inner_split(records: Records, bags: np.ndarray, seed: int) -> Fold:
    """Returns training and validation bags. With too few groups, all are for training."""
    if group_count(records, bags) < _VALIDATION_PARTS:
        return bags, bags[:0]
    return validation_split(records, bags, _VALIDATION_PARTS, seed)
