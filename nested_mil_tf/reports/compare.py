"""`compare`: two runs on the test cases that neither was trained on."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nested_mil_tf.model.model import Model
from nested_mil_tf.model.model_files import load_model
from nested_mil_tf.model.predictor import Predictor
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.rows import answer_row
from nested_mil_tf.reports.pages.comparison import Change, write_comparison_page
from nested_mil_tf.reports.paired import paired_interval, verdict_on
from nested_mil_tf.reports.results import judge, measured_bags
from nested_mil_tf.reports.stored_cases import case_of, check_records, of_learnt_classes
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.seen_cases import seen_by
from tf_records import storage
from tf_records.bag import LABEL_SEPARATOR, NO_LABELS
from tf_records.errors import InputError
from tf_records.own_files import own_paths
from tf_records.progress import progress
from tf_records.records import Entry, Records
from tf_records.spreadsheet import table_rows

_log = logging.getLogger(__name__)
_HEADER = ("bag_id", "truth", "old", "new", "change", "old_review", "new_review")
_FILES = {
    "comparison.json": b'"verdict"',
    "comparison.csv": ",".join(_HEADER).encode(),
    "comparison.html": b"<title>Comparison",
}


@dataclass(frozen=True)
class _Side:
    answers: list[Any]
    measured: np.ndarray
    review: np.ndarray


def compare_runs(old: RunFolder, new: RunFolder, records: Records, out: str) -> dict[str, Any]:
    summary_path, table_path, page_path = own_paths(out, _FILES)
    models = load_model(old), load_model(new)
    task, test = models[1].task, records.labelled("test")
    if models[0].task.noun != task.noun:
        raise InputError(
            f"{old.path} gives {models[0].task.noun}, and {new.path} gives {task.noun}. Compare "
            "runs with the same target."
        )
    bags = test[~(seen_by(old, records) | seen_by(new, records))[test]]
    if not len(bags):
        raise InputError(
            f"{records.folder} has no labelled test case that neither run was trained on. Give "
            "other --records."
        )
    before, after = (_scored(model, records, bags) for model in models)
    entries = [records.entries[bag] for bag in bags]
    groups = [records.groups[bag] for bag in bags]
    interval = paired_interval(after.measured - before.measured, groups)
    changes = sorted(_changes(bags, entries, before, after, task.lower_is_better))
    summary = {
        "verdict": verdict_on(interval, task.lower_is_better),
        "measure": task.measure,
        "old": float(before.measured.mean()),
        "new": float(after.measured.mean()),
        "change": float((after.measured - before.measured).mean()),
        "change_interval": list(interval),
        "old_review_share": float(before.review.mean()),
        "new_review_share": float(after.review.mean()),
        "bags": len(bags),
        "seen_bags": len(test) - len(bags),
        **{kind: sum(own.kind == kind for own in changes) for kind in ("better", "worse")},
    }
    storage.write_json(summary_path, summary)
    with table_rows(table_path, _HEADER) as write:
        for own in changes:
            flags = [str(flag).lower() for flag in own.review]
            write([records.entries[own.bag].id, own.truth, *own.answers, own.kind, *flags])
    write_comparison_page(page_path, (old, new), models, records, summary, changes)
    _say(summary, new, old)
    _log.info("%s shows them, and %s lists them.", page_path, table_path)
    return summary


def _scored(model: Model, records: Records, bags: np.ndarray) -> _Side:
    """A model goes without a view that it has not learnt, and is wrong about such a class."""
    predictor, task = Predictor(model), model.task
    interface = predictor.interface
    check_records(interface, records)
    cases = (case_of(records, bag, interface) for bag in bags)
    answered = progress(answers(predictor, cases, False), "Scoring", len(bags), "cases")
    pairs = [
        (answer_row(interface, b, own, 0), model.target.kind.estimates_in(own))
        for b, own in answered
    ]
    rows, estimates = [row for row, _ in pairs], np.stack([own for _, own in pairs])
    shown = [row[model.target.kind.answer_columns[0]] for row in rows]
    is_known = of_learnt_classes(task, records, bags)
    # A case without an answer gets the guess that needs no model.
    estimates[[own == "" for own in shown]] = model.calibration.prior
    measured = np.zeros(len(bags))
    if is_known.any():
        present = np.ones((is_known.sum(), len(model.data.sub_bags)), bool)
        results = judge(model, records, bags[is_known], estimates[is_known], present)
        measured[is_known] = measured_bags(model, results)
    return _Side(shown, measured, np.array([row["review"] for row in rows]))


def _changes(
    bags: np.ndarray, entries: list[Entry], before: _Side, after: _Side, lower_is_better: bool
) -> Iterator[Change]:
    gains = (after.measured - before.measured) * (-1 if lower_is_better else 1)
    for at, (bag, entry, gain) in enumerate(zip(bags, entries, gains, strict=True)):
        given = before.answers[at], after.answers[at]
        review = bool(before.review[at]), bool(after.review[at])
        if given[0] != given[1] or review[0] != review[1]:
            labels = LABEL_SEPARATOR.join(entry.labels or [NO_LABELS])
            truth = labels if entry.value is None else entry.value
            yield Change(-abs(gain), gain, int(bag), truth, given, review)


def _say(summary: dict[str, Any], new: RunFolder, old: RunFolder) -> None:
    low, high = summary["change_interval"]
    lines = [
        f"{new.name} against {old.name}: {summary['verdict']}.",
        f"On {summary['bags']:,} test cases that neither was trained on, {summary['measure']} went "
        f"from {summary['old']:.4g} to {summary['new']:.4g}: a change of {summary['change']:+.3g}, "
        f"and between {low:+.3g} and {high:+.3g} with 95% confidence.",
        f"The share for review went from {summary['old_review_share']:.0%} to "
        f"{summary['new_review_share']:.0%}.",
        f"Answers that got better: {summary['better']:,}. Worse: {summary['worse']:,}.",
    ]
    if summary["seen_bags"]:
        lines.append(f"Test cases left out because a run had seen them: {summary['seen_bags']:,}.")
    _log.info("%s", "\n".join(lines))
