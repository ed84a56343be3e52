"""`evaluate`: a run's model on labelled bags, as metrics.json and report.html."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nested_mil_tf.design import Precision
from nested_mil_tf.model.aims import aimed_models
from nested_mil_tf.model.model import Model
from nested_mil_tf.model.predictor import Predictor
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.evidence import evidence
from nested_mil_tf.reports.evaluation import Evaluation, of_whole_cases
from nested_mil_tf.reports.metrics import (
    all_metrics,
    beside_guess,
    cross_validated_metrics,
    in_words,
    setting,
)
from nested_mil_tf.reports.pages import Mistake, link_audit, write_report
from nested_mil_tf.reports.periods import by_period
from nested_mil_tf.reports.promise import promise_in_use
from nested_mil_tf.reports.results import load_folds, pooled, right_bags
from nested_mil_tf.reports.scoring import by_the_papers_protocol, with_every_photo
from nested_mil_tf.reports.stored_cases import case_of, check_records, judged_bags
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.seen_cases import seen_by
from nested_mil_tf.tasks.base import Metrics, Results
from nested_mil_tf.tasks.shares import interval
from tf_records import storage
from tf_records.bag import SPLITS
from tf_records.errors import InputError
from tf_records.own_files import own_paths
from tf_records.records import Records

_log = logging.getLogger(__name__)

_SHOWN_MISTAKES = 12
_COSTS = "A case costs %.3g: %.3g if all were reviewed, %.3g if none, and %.3g by the plain bar."
_FILES = {"metrics.json": b'"seen_in_training"', "report.html": b"<title>Model report"}


def evaluate_run(
    run: RunFolder,
    records: Records,
    split: str | None,
    paper_protocol: bool,
    eleven_point: bool,
    aims: Mapping[str, Any],
    precision: Precision,
    out: str | None,
) -> Metrics:
    metrics_path, report_path = _paths(run, out)
    models = aimed_models(run, aims)
    is_own = records.description.fingerprint == models[0].data.fingerprint
    has_folds = is_own and "cross_validation" in run.training()
    if split is None:
        use_folds = has_folds and not (records.description.source_names_test or paper_protocol)
        split = "folds" if use_folds else "test"
    if split == "folds":
        _check_folds(has_folds and not paper_protocol, aims, precision)
        parts = list(map(partial(_on_folds, records, eleven_point), run.by_target, models))
    else:
        predictor = Predictor(*models, precision=precision)
        parts = _on_split(predictor, run, records, split, paper_protocol, eleven_point)
    for folder, own in zip(run.by_target, parts, strict=True):
        seen = 0 if split == "folds" else int(seen_by(folder, own.records)[own.results.bags].sum())
        own.metrics = {
            **setting(split, paper_protocol, bool(seen)),
            "seen_bags": seen,
            **own.metrics,
        }
        if split != "folds":
            own.metrics["backbone_precision"] = precision
            if has_folds:
                own.metrics["cross_validation"] = own.training["cross_validation"]
        if records.dates is not None:
            own.metrics["by_period"] = by_period(
                own.model, own.results, records.dates[own.results.bags]
            )
        if in_use := promise_in_use(own.model.task, own.records.latest(), own.model.target.prefix):
            own.metrics["promise_in_use"] = in_use
        _say(own)
    metrics = of_whole_cases(parts) if parts[1:] else parts[0].metrics
    storage.write_json(metrics_path, metrics)
    write_report(report_path, run.name, parts)
    link_audit(run)
    if metrics.get("unflagged_right_in_all") is not None:
        shares = (100 * metrics[name] for name in ("unflagged_share", "unflagged_right_in_all"))
        _log.info("%.0f%% of the cases pass, and %.0f%% of those are right in all.", *shares)
    if records.has_grown:
        _log.info(
            "These are the records as the run knew them. To score the cases that were appended "
            "since, give --records=%s.",
            records.folder,
        )
    _log.info("Wrote %s and %s", metrics_path, report_path)
    return metrics


def _check_folds(are_there: bool, aims: Mapping[str, Any], precision: Precision) -> None:
    if not are_there:
        raise InputError(
            "--split=folds needs a finished `train --folds` run, its own records and the "
            "default --protocol. Use --split=test."
        )
    if aims or precision != "float32":
        raise InputError(
            f"--{min(aims or ['precision'])} can't change the folds' own models. "
            "Remove it, or use --split=test."
        )


def _on_folds(records: Records, eleven_point: bool, run: RunFolder, model: Model) -> Evaluation:
    records = records.of_target(model.data.target_name)
    folds = load_folds(run, records)
    results, metrics = pooled(folds), cross_validated_metrics(folds, model, eleven_point)
    mistakes = [
        Mistake(row, records.whole(results.bags[row]), []) for row in _worst(model, results)
    ]
    return Evaluation(model, records, results, metrics, run.training(), mistakes)


def _on_split(
    predictor: Predictor,
    run: RunFolder,
    records: Records,
    split: str,
    paper_protocol: bool,
    eleven_point: bool,
) -> list[Evaluation]:
    models = predictor.models
    targets = [records.of_target(model.data.target_name) for model in models]
    listed = [_bags(own, split) for own in targets]
    bags = list(map(judged_bags, (model.task for model in models), targets, listed))
    check_records(predictor.interface, records)
    scored = (by_the_papers_protocol if paper_protocol else with_every_photo)(
        predictor, targets, bags
    )
    parts = []
    for at, (model, (results, worth)) in enumerate(zip(models, scored, strict=True)):
        metrics = {**all_metrics(results, model, eleven_point), **worth}
        if unlearnt := len(listed[at]) - len(bags[at]):
            metrics |= _counted_as_wrong(model, results, unlearnt)
        mistakes = _explained(predictor, model, records, results)
        parts.append(
            Evaluation(model, targets[at], results, metrics, run.of_target(at).training(), mistakes)
        )
    return parts


def _say(part: Evaluation) -> None:
    task, metrics, target = part.model.task, part.metrics, part.model.data.target_name
    scope = ", ".join(filter(None, (target, metrics["split"])))
    _log.info("%s, %d cases: %s", scope, metrics["bags"], in_words(metrics, task.summary))
    _log.info("The model: %s", beside_guess(metrics, metrics["constant_baseline"]))
    if costs := metrics.get("cost_a_case"):
        _log.info(_COSTS, *costs.values())
    if alarm := metrics.get("promise_in_use", {}).get("alarm"):
        _log.warning("Spot checks show that the promise broke by the week of %s.", alarm)
    if seen := metrics["seen_bags"]:
        _log.warning(
            "The model was trained or chosen on %d of these cases, so the figures flatter it.", seen
        )
    if count := metrics.get("bags_of_new_classes"):
        _log.warning(
            "%d cases have a class that the model has not learnt. They count as wrong in %s, and "
            "the other figures leave them out.",
            count,
            task.right_name.replace("_", " "),
        )


def _paths(run: RunFolder, out: str | None) -> list[str]:
    if out is None:
        return [run.file(name) for name in _FILES]
    return own_paths(out, _FILES)


def _bags(records: Records, split: str) -> np.ndarray:
    bags = records.labelled(*(name for name in SPLITS if split in (name, "all")))
    if not len(bags):
        having = [name for name in SPLITS if len(records.labelled(name))]
        name = records.description.target_name
        raise InputError(
            f"{records.folder} has no labelled {split} cases{name and f' in {name!r}'}. "
            + (f"Use --split={having[-1]}, or give" if having else "Give")
            + " other --records."
        )
    return bags


def _counted_as_wrong(model: Model, results: Results, unlearnt: int) -> Metrics:
    right = np.append(right_bags(model, results), np.zeros(unlearnt, bool))
    name, groups = model.task.right_name, np.append(results.groups, -1 - np.arange(unlearnt))
    figures = {name: float(right.mean()), f"{name}_interval": interval(right, groups)}
    return {"bags": len(right), "bags_of_new_classes": unlearnt, **figures}


def _worst(model: Model, results: Results) -> Sequence[int]:
    """The rows of the worst mistakes."""
    wrong = np.flatnonzero(~right_bags(model, results))
    badness = model.task.badness(results)[wrong]
    return wrong[np.argsort(-badness, kind="stable")][:_SHOWN_MISTAKES].tolist()


def _explained(
    predictor: Predictor, model: Model, records: Records, results: Results
) -> list[Mistake]:
    rows, interface = _worst(model, results), predictor.interface
    cases = (case_of(records, bag, interface) for bag in results.bags[rows])
    return [
        Mistake(
            row,
            bag,
            [own for own in evidence(bag, answer, interface) if own.target == model.target.name],
        )
        for row, (bag, answer) in zip(rows, answers(predictor, cases, explain=True), strict=True)
    ]
