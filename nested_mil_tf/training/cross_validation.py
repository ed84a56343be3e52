"""`train --folds`: a model for each fold, made without that fold's bags."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.reports.metrics import beside_guess, cross_validated_metrics, setting
from nested_mil_tf.reports.results import judge, save_folds
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.training.calibrated import to_model
from nested_mil_tf.trials.outcome import Chosen, Recipe
from nested_mil_tf.trials.runner import TrialRunner
from nested_mil_tf.trials.scoring import scores_of
from nested_mil_tf.trials.search import Search
from tf_records import storage
from tf_records.records import Records
from tf_records.splitting.folds import Fold, group_count, make_folds, validation_split

_log = logging.getLogger(__name__)
_INNER_FOLDS = 7


def validated_bags(records: Records) -> np.ndarray:
    """All labelled bags but a test split that the source itself names."""
    if records.description.source_names_test:
        return records.labelled("train", "validation")
    return records.labelled("train", "validation", "test", "unused")


def cross_validate(
    runner: TrialRunner,
    recipe: Recipe,
    sole: ModelConfig | None,
    options: TrainOptions,
    run: RunFolder,
    prefix: str,
) -> dict[str, Any]:
    """`sole` is the recipe's only design, if it has nothing to choose."""
    records = runner.records
    assert options.folds
    folds = make_folds(records, validated_bags(records), options.folds, options.seed)
    outcomes = (
        _calibrated_by_the_others(runner, sole, folds)
        if sole
        else _chosen_anew(runner, recipe, folds, options.seed, prefix)
    )
    results = []
    for chosen, (_, scored) in zip(outcomes, folds, strict=True):
        model, scored = to_model(runner, chosen, options), scored[records.fair(scored)]
        if not len(scored):
            continue
        estimates = model.calibration.estimates(*scores_of(runner, chosen, scored))
        results.append(judge(model, records, scored, estimates.numpy(), records.counts[scored] > 0))
    save_folds(run, results)
    metrics = {**setting("folds"), **cross_validated_metrics(results, model)}
    storage.write_json(run.file("metrics.json"), metrics)
    name = runner.task.headline
    _log.info(
        "%d folds: %s %.3f, spread %.3f", len(folds), name, metrics[name], metrics[f"{name}_std"]
    )
    _log.info("The folds' models: %s", beside_guess(metrics, metrics["constant_baseline"]))
    return {key: value for key, value in metrics.items() if type(value) in (int, float)}


def _chosen_anew(
    runner: TrialRunner, recipe: Recipe, folds: Sequence[Fold], seed: int, prefix: str
) -> Iterator[Chosen]:
    for number, (rest, _) in enumerate(folds, 1):
        yield recipe(_inner_split(runner.records, rest, seed), f"{prefix}cv{number}/", None)
        _log.info("Fold %d of %d is done.", number, len(folds))


def _calibrated_by_the_others(
    runner: TrialRunner, config: ModelConfig, folds: Sequence[Fold]
) -> Iterator[Chosen]:
    """One network a fold. The other folds' held-out scores stand in for folds of its own."""
    _log.info("Training on each of %d folds.", len(folds))
    on_all = Search(runner, "cv/", folds, announce=False).attempt(config.label(), config)
    for trial, (rest, _) in zip(on_all.leading.trials, folds, strict=True):
        served = replace(trial, fold=(rest, rest[:0]))
        yield Chosen(replace(on_all.on(rest), parts=[replace(on_all.leading, refit=served)]), [])


def _inner_split(records: Records, bags: np.ndarray, seed: int) -> Fold:
    if group_count(records, bags) < _INNER_FOLDS:
        return bags, bags[:0]
    return validation_split(records, bags, _INNER_FOLDS, seed)
