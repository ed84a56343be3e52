"""`evaluate`: a run's model on labelled bags, as metrics.json and report.html."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nested_mil_tf.design import Precision
from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.model.aims import aimed_model
from nested_mil_tf.model.interface import EFFECTS
from nested_mil_tf.model.model import Model
from nested_mil_tf.model.predictor import Predictor
from nested_mil_tf.prediction.answers import answers, check_fits
from nested_mil_tf.prediction.evidence import evidence
from nested_mil_tf.reports.metrics import (
    all_metrics,
    beside_guess,
    cross_validated_metrics,
    hiding_losses,
    input_worth,
    setting,
)
from nested_mil_tf.reports.pages import Mistake, link_audit, write_report
from nested_mil_tf.reports.paper_protocol import sampled_scores, surest
from nested_mil_tf.reports.periods import by_period
from nested_mil_tf.reports.promise import promise_in_use
from nested_mil_tf.reports.results import judge, load_folds, pooled, right_bags
from nested_mil_tf.reports.stored_cases import case_of, check_records, is_blank, judged_bags
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.seen_cases import seen_by
from nested_mil_tf.tasks.base import Metrics, Results
from nested_mil_tf.tasks.shares import interval
from tf_records import storage
from tf_records.bag import SPLITS, UNTAGGED_SUB_BAG
from tf_records.errors import InputError
from tf_records.own_files import own_paths
from tf_records.progress import progress
from tf_records.records import Records
from tf_records.retagged import Retagged, named_views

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
    model, training = aimed_model(run, aims), run.training()
    is_own = records.description.fingerprint == model.data.fingerprint
    has_folds = is_own and "cross_validation" in training
    if split is None:
        use_folds = has_folds and not (records.description.source_names_test or paper_protocol)
        split = "folds" if use_folds else "test"
    if split == "folds":
        if not has_folds or paper_protocol:
            raise InputError(
                "--split=folds needs a finished `train --folds` run, its own records and the "
                "default --protocol. Use --split=test."
            )
        if aims or precision != "float32":
            raise InputError(
                f"--{min(aims or ['precision'])} can't change the folds' own models. "
                "Remove it, or use --split=test."
            )
        folds = load_folds(run, records)
        results, metrics = pooled(folds), cross_validated_metrics(folds, model, eleven_point)
        mistakes = [
            Mistake(row, records.whole(results.bags[row]), []) for row in _worst(model, results)
        ]
    else:
        predictor = Predictor(model, precision=precision)
        listed = _bags(records, split)
        bags = judged_bags(model.task, records, listed)
        check_records(predictor.interface, records)
        results, worth = (_sampled if paper_protocol else _whole)(predictor, records, bags)
        metrics = {**all_metrics(results, model, eleven_point), **worth}
        if unlearnt := len(listed) - len(bags):
            metrics |= _counted_as_wrong(model, results, unlearnt)
        mistakes = _explained(predictor, records, results)
        if has_folds:
            metrics["cross_validation"] = training["cross_validation"]
    seen = 0 if split == "folds" else int(seen_by(run, records)[results.bags].sum())
    metrics = {**setting(split, paper_protocol, bool(seen)), "seen_bags": seen, **metrics}
    if split != "folds":
        metrics["backbone_precision"] = precision
    if records.dates is not None:
        metrics["by_period"] = by_period(model, results, records.dates[results.bags])
    if in_use := promise_in_use(model.task, records.latest()):
        metrics["promise_in_use"] = in_use
    storage.write_json(metrics_path, metrics)
    write_report(report_path, run.name, model, records, results, metrics, training, mistakes)
    link_audit(run)
    said = [
        f"{name} {metrics[name]:.3f}"
        for name in model.task.summary
        if metrics.get(name) is not None
    ]
    _log.info("%s, %d bags: %s", split, metrics["bags"], ", ".join(said))
    _log.info("The model: %s", beside_guess(metrics, metrics["constant_baseline"]))
    if costs := metrics.get("cost_a_case"):
        _log.info(_COSTS, *costs.values())
    if in_use and in_use["alarm"]:
        _log.warning("Spot checks show that the promise broke by the week of %s.", in_use["alarm"])
    if seen:
        _log.warning(
            "The model was trained or chosen on %d of these bags, so the figures flatter it.", seen
        )
    if count := metrics.get("bags_of_new_classes"):
        _log.warning(
            "%d cases have a class that the model has not learnt. They count as wrong in %s, and "
            "the other figures leave them out.",
            count,
            model.task.right_name,
        )
    if records.has_grown:
        _log.info(
            "These are the records as the run knew them. To score the cases that were appended "
            "since, give --records=%s.",
            records.folder,
        )
    _log.info("Wrote %s and %s", metrics_path, report_path)
    return metrics


def _paths(run: RunFolder, out: str | None) -> list[str]:
    if out is None:
        return [run.file(name) for name in _FILES]
    return own_paths(out, _FILES)


def _bags(records: Records, split: str) -> np.ndarray:
    bags = records.labelled(*(name for name in SPLITS if split in (name, "all")))
    if not len(bags):
        having = [name for name in SPLITS if len(records.labelled(name))]
        raise InputError(
            f"{records.folder} has no labelled {split} bags. Use --split={having[-1]}, or give "
            "other --records."
        )
    return bags


def _counted_as_wrong(model: Model, results: Results, unlearnt: int) -> Metrics:
    right = np.append(right_bags(model, results), np.zeros(unlearnt, bool))
    name, groups = model.task.right_name, np.append(results.groups, -1 - np.arange(unlearnt))
    figures = {name: float(right.mean()), f"{name}_interval": interval(right, groups)}
    return {"bags": len(right), "bags_of_new_classes": unlearnt, **figures}


def _whole(predictor: Predictor, records: Records, bags: np.ndarray) -> tuple[Results, Metrics]:
    model, interface = predictor.models[0], predictor.interface
    kept: dict[str, list] = defaultdict(list)
    cases = (case_of(records, bag, interface) for bag in bags)
    answered = answers(predictor, cases, explain=True, explaining=EFFECTS)
    for case, answer in progress(answered, "Evaluating", len(bags), "cases"):
        # A case with nothing but unlearnt views gets the guess that needs no model.
        prior = np.array(model.calibration.prior, np.float32)
        kept["estimates"].append(
            prior if is_blank(case) else model.target.kind.estimates_in(answer)
        )
        kept["review"].append(answer["review"])
        kept["present"].append(
            [own.encode() in answer["photo_sub_bags"] for own in interface.sub_bags]
        )
        for name in answer.keys() & {"sub_bag_effects", "column_effects", "input_effects"}:
            kept[name].append(answer[name])
    found = {name: np.stack(parts) for name, parts in kept.items()}
    results = judge(model, records, bags, found["estimates"], found["present"])
    results = replace(results, review=found["review"])  # With the reasons that only the graph has.
    worth = {"hiding_each_sub_bag": hiding_losses(results, model, found["sub_bag_effects"])}
    if interface.columns:
        columns_alone, photos_alone = results.estimates - found["input_effects"].swapaxes(0, 1)
        without_each = results.estimates - found["column_effects"].swapaxes(0, 1)
        by_name = {own.name: e for own, e in zip(interface.columns, without_each, strict=True)}
        worth["inputs"] = input_worth(results, model, photos_alone, columns_alone, by_name)
    return results, worth


def _sampled(predictor: Predictor, records: Records, bags: np.ndarray) -> tuple[Results, Metrics]:
    data, tagger, members = (
        predictor.models[0].data,
        predictor.models[0].tagger,
        predictor.answerers[0].members,
    )
    encoder = predictor.answerers[0].tagging_encoder
    has_untagged = UNTAGGED_SUB_BAG in records.description.sub_bags
    if tagger and encoder and has_untagged and named_views(records) == data.sub_bags:
        records = Retagged(records, tagger.tags(records, encoder))
    if (
        members[0].design.method != "nested"
        or records.description.sub_bags != data.sub_bags
        or not data.classes
        or data.columns
    ):
        raise InputError(
            "--protocol=paper is the nested paper's test. It needs a nested model of classes "
            f"without columns, and records with its sub-bags ({', '.join(data.sub_bags)}). Remove "
            "the flag."
        )
    check_fits(records.read(bags[0]), predictor.interface)
    model, counts = predictor.models[0], records.counts[bags]
    weighted = [
        stored.weight * sampled_scores(member, records, bags)[0]
        for stored, member in zip(model.members, members, strict=True)
    ]
    scores = np.sum(weighted, axis=0)
    samples = [model.calibration.estimates(sample, error_cues_from(counts)) for sample in scores]
    results = judge(model, records, bags, surest(np.stack(samples)), counts > 0)
    return results, {"hiding_each_sub_bag": {}}


def _worst(model: Model, results: Results) -> Sequence[int]:
    """The rows of the worst mistakes."""
    wrong = np.flatnonzero(~right_bags(model, results))
    badness = model.task.badness(results)[wrong]
    return wrong[np.argsort(-badness, kind="stable")][:_SHOWN_MISTAKES].tolist()


def _explained(predictor: Predictor, records: Records, results: Results) -> list[Mistake]:
    rows = _worst(predictor.models[0], results)
    cases = (case_of(records, bag, predictor.interface) for bag in results.bags[rows])
    answered = answers(predictor, cases, explain=True)
    return [
        Mistake(row, bag, list(evidence(bag, answer, predictor.interface)))
        for row, (bag, answer) in zip(rows, answered, strict=True)
    ]
