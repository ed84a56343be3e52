"""`evaluate`: scores a run's model on labelled cases, and writes metrics.json and report.html."""

import logging
from collections.abc import Sequence

import numpy as np

from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.calibration.statistics import wilson_interval
from nested_mil_tf.config import BackbonePrecision
from nested_mil_tf.inference.model import Model, TargetModel
from nested_mil_tf.inference.policy_changes import model_with_policy
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.inference.scoring_graph import ScoringGraph
from nested_mil_tf.prediction.evidence import answer_evidence
from nested_mil_tf.reports.audit.page import link_audit
from nested_mil_tf.reports.evaluate.evaluation import Evaluation, Mistake, Report
from nested_mil_tf.reports.evaluate.page import opening_text, write_report
from nested_mil_tf.reports.evaluate.scoring import (
    Scored,
    complete_flags,
    score_by_paper_protocol,
    score_with_every_photo,
)
from nested_mil_tf.reports.evaluate.segments import find_segments, segment_figures
from nested_mil_tf.reports.metrics import (
    all_metrics,
    by_period,
    cross_validated_metrics,
    format_figures,
    measurement_conditions,
)
from nested_mil_tf.reports.outcomes import Outcome, target_outcome
from nested_mil_tf.reports.promises import check_promise
from nested_mil_tf.reports.results import load_folds, pool_folds, right_bags
from nested_mil_tf.reports.spot_checks import promise_in_use
from nested_mil_tf.reports.stored_cases import (
    StoredAnswers,
    check_records,
    log_if_grown,
    scorable_bags,
)
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.seen_cases import seen_by
from nested_mil_tf.tasks.base import Metrics, Results
from tf_records import storage
from tf_records.bag import SPLITS
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.tables.earlier_outputs import checked_output_paths

_log = logging.getLogger(__name__)

_MOST_MISTAKES = 12
# A file in --out is replaced only if it contains these bytes, which show that `evaluate` wrote it.
_SIGN_OF_FILE = {"metrics.json": b'"seen_in_training"', "report.html": b"<title>Model report"}


def evaluate_run(
    run: RunFolder,
    records: Records,
    split: str | None,
    *,
    paper_protocol: bool,
    eleven_point: bool,
    policy: ReviewPolicy,
    precision: BackbonePrecision,
    segment_columns: Sequence[str],
    out: str | None,
) -> Metrics:
    """Writes metrics.json and report.html, logs their gist, and returns the metrics.

    Args:
        split: a split's name, "all", or "folds" for the run's cross-validation. None means the
            folds if the run has any and the source named no test cases, and otherwise "test".
        paper_protocol: whether to test as the nested paper does, and not with every photo.
        eleven_point: whether average precision is VOC 2007's.
        policy: what to change in the run's review policy.
        segment_columns: the columns for each of whose values to give figures too.
        out: the folder to write to. None means the run's.
    """
    if out is None:
        metrics_path, report_path = (run.file(name) for name in _SIGN_OF_FILE)
    else:
        metrics_path, report_path = checked_output_paths(out, _SIGN_OF_FILE)
    segments = find_segments(records, segment_columns)
    model = model_with_policy(run, policy)
    has_folds = _has_folds_on(records, run, model)
    # The folds' stored answers used every photo, so they can't stand for the paper's test.
    can_use_folds = has_folds and not paper_protocol
    if split is None:
        split = "folds" if can_use_folds and not records.info.source_names_test else "test"

    if split == "folds":
        _check_folds_apply(can_use_folds, policy, precision)
        report = _evaluate_folds(model, run, records, eleven_point)
    else:
        report = _evaluate_split(
            model, run, records, split, paper_protocol, eleven_point, precision
        )
    for folder, target in zip(run.targets, report.targets, strict=True):
        # In cross-validation, each case was answered by a model that had not seen it.
        seen_count = 0
        if split != "folds":
            seen_count = int(seen_by(folder, target.records)[target.outcome.bags].sum())
            target.metrics["backbone_precision"] = precision
            if has_folds:
                target.metrics["cross_validation"] = target.training["cross_validation"]
        was_seen = seen_count > 0
        conditions = measurement_conditions(split, paper_protocol, was_seen) | {
            "seen_bags": seen_count
        }
        target.metrics = conditions | target.metrics | _promise_and_periods(target, was_seen)
        if segments and target.results is not None:
            target.metrics["segments"] = segment_figures(target, segments, was_seen)

    metrics = report.metrics | {"model_id": model.id}
    storage.write_json(metrics_path, metrics)
    write_report(report_path, run.name, report)
    link_audit(run)
    _log_report(report)
    log_if_grown(records, "score")
    _log.info("Wrote %s and %s", metrics_path, report_path)
    return metrics


def _has_folds_on(records: Records, run: RunFolder, model: Model) -> bool:
    """Whether every target has finished a cross-validation on these very records."""
    return all(
        target.trained_on.fingerprint == records.info.fingerprint
        and "cross_validation" in folder.training()
        for target, folder in zip(model.targets, run.targets, strict=True)
    )


def _check_folds_apply(
    can_use_folds: bool, policy: ReviewPolicy, precision: BackbonePrecision
) -> None:
    """Refuses --split=folds if there are no folds, or if a policy or --precision is given.

    The folds' answers were stored in training, so those options could not change them.
    """
    if not can_use_folds:
        raise InputError(
            "--split=folds needs a finished `train --folds` run, its own records and the "
            "default --protocol. Use --split=test."
        )
    if not policy.is_empty or precision != "float32":
        option = min(policy.given(), default="precision")
        raise InputError(
            f"--{option} can't change the folds' own models. Remove it, or use --split=test."
        )


def _evaluate_folds(model: Model, run: RunFolder, records: Records, eleven_point: bool) -> Report:
    """Returns the report on the answers that the run's cross-validation stored.

    All figures of accuracy come from those. The predictor only fills in review flags, for runs with
    several targets: a target has no stored answer for a case that lacks its label, and yet may send
    that case for review.
    """
    scored_by_target = []
    for target, folder in zip(model.targets, run.targets, strict=True):
        folds = load_folds(folder, target.target_records(records))
        metrics = cross_validated_metrics(folds, target, eleven_point)
        scored_by_target.append(Scored(pool_folds(folds), metrics))
    cases = np.unique(np.concatenate([scored.results.bags for scored in scored_by_target]))
    review_flags = complete_flags(scored_by_target, model, records, cases)

    evaluations = []
    for target, folder, scored in zip(model.targets, run.targets, scored_by_target, strict=True):
        results = scored.results
        target_records = target.target_records(records)
        # The folds' models are gone, so their mistakes have no evidence.
        mistakes = [
            Mistake(row, target_records.read_case(results.bags[row]), evidence=[])
            for row in _worst_rows(target, results)
        ]
        outcome = target_outcome(target, records, np.sort(results.bags), results, review_flags)
        evaluations.append(
            Evaluation(
                target,
                target_records,
                results,
                outcome,
                scored.figures,
                folder.training(),
                mistakes,
            )
        )
    return Report(evaluations, review_flags)


def _evaluate_split(
    model: Model,
    run: RunFolder,
    records: Records,
    split: str,
    paper_protocol: bool,
    eleven_point: bool,
    precision: BackbonePrecision,
) -> Report:
    """Answers the labelled cases of a split, and returns the report on those answers."""
    # Each of these lists has one item for each target. `scorable` is `labelled` without the cases
    # of classes that the model has not learnt.
    target_records = [target.target_records(records) for target in model.targets]
    labelled = _labelled_bags(target_records, split)
    scorable = [
        scorable_bags(target.task, target_records[number], labelled[number])
        for number, target in enumerate(model.targets)
    ]
    cases = np.unique(np.concatenate(labelled))
    check_records(model.card, records)
    stored = StoredAnswers(model, records, cases, precision)
    if paper_protocol:
        graph = ScoringGraph(model, precision, in_keras=True)
        scored_by_target = score_by_paper_protocol(graph, target_records, scorable)
        review_flags = complete_flags(scored_by_target, model, records, cases, precision)
    else:
        scored_by_target, review_flags = score_with_every_photo(
            stored, model, target_records, scorable, cases
        )

    evaluations = []
    for number, (target, folder) in enumerate(zip(model.targets, run.targets, strict=True)):
        results = None
        metrics: Metrics = {}
        mistakes = []
        if scored := scored_by_target[number]:
            results = scored.results
            metrics = all_metrics(results, target, eleven_point) | scored.figures
            mistakes = _explain_mistakes(stored, target, results)
        outcome = target_outcome(target, records, labelled[number], results, review_flags)
        if len(scorable[number]) < len(labelled[number]):
            metrics |= _figures_with_new_classes(target, metrics, outcome)
        evaluations.append(
            Evaluation(
                target,
                target_records[number],
                results,
                outcome,
                metrics,
                folder.training(),
                mistakes,
            )
        )
    return Report(evaluations, review_flags)


def _labelled_bags(target_records: Sequence[Records], split: str) -> list[np.ndarray]:
    """Returns each target's labelled cases in the split. Refuses only if no target has any."""
    splits = SPLITS if split == "all" else [split]
    labelled = [records.labelled(*splits) for records in target_records]
    if any(len(bags) for bags in labelled):
        return labelled
    remedy = "Give other --records."
    # Of the splits that have labels, the last is suggested: the one furthest from training.
    for name in SPLITS:
        if any(len(records.labelled(name)) for records in target_records):
            remedy = f"Use --split={name}, or give other --records."
    raise InputError(f"{target_records[0].folder} has no labelled {split} cases. {remedy}")


def _figures_with_new_classes(model: TargetModel, metrics: Metrics, outcome: Outcome) -> Metrics:
    """Returns the main figures again, with the cases of unlearnt classes counted as wrong.

    `metrics` cover only the cases whose classes the model knows. `outcome` covers all cases.
    """
    right_name = model.task.right_name
    case_count = len(outcome.bags)
    learnt_share = metrics["bags"] / case_count
    return {
        "bags": case_count,
        "bags_of_new_classes": case_count - metrics["bags"],
        right_name: float(outcome.right.mean()),
        f"{right_name}_interval": wilson_interval(outcome.right, outcome.groups),
        "largest_class_baseline": metrics["largest_class_baseline"] * learnt_share,
        "unflagged_bags": outcome.unflagged_bags,
        "unflagged_share": outcome.unflagged_bags / case_count,
        "unflagged_accuracy": outcome.unflagged_accuracy,
    }


def _worst_rows(model: TargetModel, results: Results) -> list[int]:
    """Returns the rows of the results that hold the few worst mistakes, the worst first."""
    wrong_rows = np.flatnonzero(~right_bags(model, results))
    severity = model.task.mistake_severity(results)[wrong_rows]
    return wrong_rows[np.argsort(-severity, kind="stable")][:_MOST_MISTAKES].tolist()


def _explain_mistakes(stored: StoredAnswers, model: TargetModel, results: Results) -> list[Mistake]:
    """Answers one target's worst mistakes again, and returns them with their evidence."""
    rows = _worst_rows(model, results)
    explained = stored.of(results.bags[rows], "Explaining mistakes", Detail.REGIONS)
    mistakes = []
    for row, (case, answer) in zip(rows, explained, strict=True):
        all_evidence = answer_evidence(case, answer, stored.card)
        evidence = [piece for piece in all_evidence if piece.target == model.spec.name]
        mistakes.append(Mistake(row, case, evidence))
    return mistakes


def _promise_and_periods(target: Evaluation, was_seen: bool) -> Metrics:
    """Returns the verdict on the promise, and any figures of spot checks and of periods."""
    model = target.model
    results = target.results
    # Spot checks are appended after training, so they are looked for in the latest records.
    spot_checks = promise_in_use(model, target.records.latest())
    figures: Metrics = {
        "promise": check_promise(model, target.outcome, results, spot_checks, was_seen)
    }
    if spot_checks:
        figures["promise_in_use"] = spot_checks
    dates = target.records.dates
    if results is not None and dates is not None:
        figures["by_period"] = by_period(model, results, dates[results.bags])
    return figures


def _log_report(report: Report) -> None:
    """Logs each tested target's figures, and then the opening of the page."""
    for target in report.tested:
        _log_target(target)
    _log.info("%s", opening_text(report))


def _log_target(target: Evaluation) -> None:
    """Logs a target's main figures, and a warning for each reason to distrust them."""
    task = target.model.task
    metrics = target.metrics
    scope = f"{target.name}, {metrics['split']}" if target.name else metrics["split"]
    _log.info("%s, %d cases: %s", scope, metrics["bags"], format_figures(metrics, task.summary))
    if costs := metrics.get("cost_a_case"):
        _log.info(
            "A case costs %.3g: %.3g if all were reviewed, %.3g if none, and %.3g if flags "
            "followed a target accuracy in place of the costs.",
            costs["model"],
            costs["review_all"],
            costs["review_none"],
            costs["plain_bar"],
        )
    if alarm_week := metrics.get("promise_in_use", {}).get("alarm"):
        _log.warning("Spot checks show that the promise broke by the week of %s.", alarm_week)
    if seen_count := metrics["seen_bags"]:
        _log.warning(
            "The model was trained or chosen on %d of these cases, so the figures flatter it.",
            seen_count,
        )
    if unlearnt_count := metrics.get("bags_of_new_classes"):
        _log.warning(
            "%d cases have a class that the model has not learnt. They count as wrong in %s and "
            "in the promise, and the finer figures leave them out.",
            unlearnt_count,
            task.right_name.replace("_", " "),
        )
