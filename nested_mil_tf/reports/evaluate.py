"""`evaluate`: a run's model on labelled bags, as metrics.json and report.html."""

import logging
from collections.abc import Sequence

import numpy as np

from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.calibration.statistics import wilson_interval
from nested_mil_tf.config import Precision
from nested_mil_tf.inference.cases import read_stored_case
from nested_mil_tf.inference.model import Model, TargetModel
from nested_mil_tf.inference.policy_changes import model_with_policy
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.inference.scoring_graph import ScoringGraph
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.evidence import answer_evidence
from nested_mil_tf.reports.evaluation import Evaluation, Report
from nested_mil_tf.reports.metrics import (
    all_metrics,
    cross_validated_metrics,
    in_words,
    setting,
)
from nested_mil_tf.reports.outcomes import Outcome, target_outcome
from nested_mil_tf.reports.pages import Mistake, link_audit, opening_text, write_report
from nested_mil_tf.reports.periods import by_period
from nested_mil_tf.reports.promise import promise_in_use
from nested_mil_tf.reports.results import load_folds, pooled, right_bags
from nested_mil_tf.reports.scoring import (
    Scored,
    complete_flags,
    score_by_paper_protocol,
    score_with_every_photo,
)
from nested_mil_tf.reports.stored_cases import check_records, judged_bags, say_if_grown
from nested_mil_tf.reports.verdicts import judged_promise
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.seen_cases import seen_by
from nested_mil_tf.tasks.base import Metrics, Results
from tf_records import storage
from tf_records.bag import SPLITS
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.storage.earlier_outputs import own_paths

_log = logging.getLogger(__name__)

_SHOWN_MISTAKES = 12
_COSTS = "A case costs %.3g: %.3g if all were reviewed, %.3g if none, and %.3g by the plain bar."
_FILES = {"metrics.json": b'"seen_in_training"', "report.html": b"<title>TargetModel report"}


def evaluate_run(
    run: RunFolder,
    records: Records,
    split: str | None,
    paper_protocol: bool,
    eleven_point: bool,
    policy: ReviewPolicy,
    precision: Precision,
    out: str | None,
) -> Metrics:
    metrics_path, report_path = _paths(run, out)
    model = model_with_policy(run, policy)
    is_own = records.info.fingerprint == model.targets[0].trained_on.fingerprint
    has_folds = is_own and "cross_validation" in run.training()
    if split is None:
        use_folds = has_folds and not (records.info.source_names_test or paper_protocol)
        split = "folds" if use_folds else "test"
    if split == "folds":
        _check_folds(has_folds and not paper_protocol, policy, precision)
        report = _on_folds(model, run, records, eleven_point)
    else:
        report = _on_split(model, run, records, split, paper_protocol, eleven_point, precision)
    for folder, target in zip(run.by_target, report.targets, strict=True):
        seen = 0
        if split != "folds":
            seen = int(seen_by(folder, target.records)[target.outcome.bags].sum())
            target.metrics["backbone_precision"] = precision
            if has_folds:
                target.metrics["cross_validation"] = target.training["cross_validation"]
        conditions = {**setting(split, paper_protocol, bool(seen)), "seen_bags": seen}
        target.metrics = conditions | target.metrics | _promise_and_periods(target, bool(seen))
    storage.write_json(metrics_path, report.metrics)
    write_report(report_path, run.name, report)
    link_audit(run)
    for target in report.tested:
        _say(target)
    _log.info("%s", opening_text(report))
    say_if_grown(records, "score")
    _log.info("Wrote %s and %s", metrics_path, report_path)
    return report.metrics


def _promise_and_periods(target: Evaluation, was_seen: bool) -> Metrics:
    model, records, results = target.model, target.records, target.results
    in_use = promise_in_use(model, records.latest())
    figures: Metrics = {"promise": judged_promise(model, target.outcome, results, in_use, was_seen)}
    if in_use:
        figures["promise_in_use"] = in_use
    if results is not None and records.dates is not None:
        figures["by_period"] = by_period(model, results, records.dates[results.bags])
    return figures


def _check_folds(are_there: bool, policy: ReviewPolicy, precision: Precision) -> None:
    if not are_there:
        raise InputError(
            "--split=folds needs a finished `train --folds` run, its own records and the "
            "default --protocol. Use --split=test."
        )
    if not policy.is_empty or precision != "float32":
        raise InputError(
            f"--{min(policy.given() or ['precision'])} can't change the folds' own models. "
            "Remove it, or use --split=test."
        )


def _on_folds(whole_model: Model, run: RunFolder, records: Records, eleven_point: bool) -> Report:
    models = whole_model.targets
    targets = [records.of_target(model.spec.name) for model in models]
    scored = []
    for model, folder, of_target in zip(models, run.by_target, targets, strict=True):
        folds = load_folds(folder, of_target)
        scored.append(Scored(pooled(folds), cross_validated_metrics(folds, model, eleven_point)))
    cases = np.unique(np.concatenate([found.results.bags for found in scored]))
    flags = complete_flags(scored, run_predictor(whole_model, run), records, cases)
    parts = []
    for at, (model, (results, metrics)) in enumerate(zip(models, scored, strict=True)):
        outcome = target_outcome(model, records, np.sort(results.bags), results, flags)
        mistakes = [
            Mistake(row, targets[at].read_case(results.bags[row]), [])
            for row in _worst(model, results)
        ]
        training = run.of_target(at).training()
        parts.append(Evaluation(model, targets[at], results, outcome, metrics, training, mistakes))
    return Report(parts, flags)


def _on_split(
    whole_model: Model,
    run: RunFolder,
    records: Records,
    split: str,
    paper_protocol: bool,
    eleven_point: bool,
    precision: Precision,
) -> Report:
    predictor = run_predictor(whole_model, run, precision=precision)
    models = whole_model.targets
    targets = [records.of_target(model.spec.name) for model in models]
    labelled = _labelled(targets, split)
    learnt = list(map(judged_bags, (model.task for model in models), targets, labelled))
    cases = np.unique(np.concatenate(labelled))
    check_records(predictor.card, records)
    if paper_protocol:
        scored = score_by_paper_protocol(ScoringGraph(whole_model, precision), targets, learnt)
        flags = complete_flags(scored, predictor, records, cases)
    else:
        scored, flags = score_with_every_photo(predictor, whole_model, targets, learnt, cases)
    parts = []
    for at, (model, found) in enumerate(zip(models, scored, strict=True)):
        results = found.results if found else None
        outcome = target_outcome(model, records, labelled[at], results, flags)
        metrics, mistakes = {}, []
        if found:
            metrics = all_metrics(found.results, model, eleven_point) | found.figures
            mistakes = _explained(predictor, model, records, found.results)
        if len(learnt[at]) < len(labelled[at]):
            metrics |= _with_new_classes(model, metrics, outcome)
        training = run.of_target(at).training()
        parts.append(Evaluation(model, targets[at], results, outcome, metrics, training, mistakes))
    return Report(parts, flags)


def _say(part: Evaluation) -> None:
    task, metrics = part.model.task, part.metrics
    scope = ", ".join(filter(None, (part.name, metrics["split"])))
    _log.info("%s, %d cases: %s", scope, metrics["bags"], in_words(metrics, task.summary))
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
            "%d cases have a class that the model has not learnt. They count as wrong in %s and "
            "in the promise, and the finer figures leave them out.",
            count,
            task.right_name.replace("_", " "),
        )


def _paths(run: RunFolder, out: str | None) -> list[str]:
    if out is None:
        return [run.file(name) for name in _FILES]
    return own_paths(out, _FILES)


def _labelled(targets: Sequence[Records], split: str) -> list[np.ndarray]:
    """Gives each target's labelled cases in the split. Refuses only if no target has any."""
    splits = [name for name in SPLITS if split in (name, "all")]
    labelled = [records.labelled(*splits) for records in targets]
    if not any(map(len, labelled)):
        having = [name for name in SPLITS if any(len(one.labelled(name)) for one in targets)]
        raise InputError(
            f"{targets[0].folder} has no labelled {split} cases. "
            + (f"Use --split={having[-1]}, or give" if having else "Give")
            + " other --records."
        )
    return labelled


def _with_new_classes(model: TargetModel, of_learnt: Metrics, outcome: Outcome) -> Metrics:
    """Gives the main figures again, with the cases of unlearnt classes counted as wrong."""
    name, total = model.task.right_name, len(outcome.bags)
    learnt_share = of_learnt["bags"] / total
    return {
        "bags": total,
        "bags_of_new_classes": total - of_learnt["bags"],
        name: float(outcome.right.mean()),
        f"{name}_interval": wilson_interval(outcome.right, outcome.groups),
        "largest_class_baseline": of_learnt["largest_class_baseline"] * learnt_share,
        "unflagged_bags": outcome.unflagged_bags,
        "unflagged_share": outcome.unflagged_bags / total,
        "unflagged_accuracy": outcome.unflagged_right,
    }


def _worst(model: TargetModel, results: Results) -> Sequence[int]:
    """The rows of the worst mistakes."""
    wrong = np.flatnonzero(~right_bags(model, results))
    badness = model.task.badness(results)[wrong]
    return wrong[np.argsort(-badness, kind="stable")][:_SHOWN_MISTAKES].tolist()


def _explained(
    predictor: Predictor, model: TargetModel, records: Records, results: Results
) -> list[Mistake]:
    rows, card = _worst(model, results), predictor.card
    cases = (read_stored_case(records, bag, card) for bag in results.bags[rows])
    return [
        Mistake(
            row,
            bag,
            [own for own in answer_evidence(bag, answer, card) if own.target == model.spec.name],
        )
        for row, (bag, answer) in zip(rows, answers(predictor, cases, Detail.REGIONS), strict=True)
    ]
