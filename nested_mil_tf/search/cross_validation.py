"""`train --folds`: the whole recipe run again for each fold, which it never sees."""

import logging
from typing import Any

import numpy as np

from nested_mil_tf.evaluation.metrics import cross_validated_metrics, setting
from nested_mil_tf.evaluation.results import judge, save_folds
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.search.outcome import Recipe, to_model
from nested_mil_tf.search.runner import TrialRunner
from nested_mil_tf.search.scoring import scores_of
from tf_records import storage
from tf_records.folds import Fold, group_count, make_folds
from tf_records.records import Records

_log = logging.getLogger(__name__)
_INNER_FOLDS = 7


def validated_bags(records: Records) -> np.ndarray:
    """All labelled bags but a test split that the source itself names."""
    if records.description.source_names_test:
        return records.labelled("train", "validation")
    return records.labelled("train", "validation", "test")


def cross_validate(
    runner: TrialRunner, recipe: Recipe, options: TrainOptions, run: RunFolder
) -> dict[str, Any]:
    records = runner.records
    assert options.folds
    folds = make_folds(records, validated_bags(records), options.folds, options.seed)
    results = []
    for number, (rest, scored) in enumerate(folds, 1):
        chosen = recipe(_inner_split(records, rest, options.seed), f"cv{number}/", None)
        model = to_model(runner, chosen, options)
        estimates = model.calibration.estimates(*scores_of(runner, chosen, scored))
        results.append(judge(model, records, scored, estimates.numpy(), records.counts[scored] > 0))
        _log.info("Fold %d of %d is done.", number, len(folds))
    save_folds(run, results)
    metrics = {**setting("folds"), **cross_validated_metrics(results, model)}
    storage.write_json(run.file("metrics.json"), metrics)
    name = runner.task.headline
    _log.info(
        "%d folds: %s %.3f, spread %.3f", len(folds), name, metrics[name], metrics[f"{name}_std"]
    )
    return {key: value for key, value in metrics.items() if type(value) in (int, float)}


def _inner_split(records: Records, bags: np.ndarray, seed: int) -> Fold:
    if group_count(records, bags) < _INNER_FOLDS:
        return bags, bags[:0]
    return make_folds(records, bags, _INNER_FOLDS, seed)[0]
