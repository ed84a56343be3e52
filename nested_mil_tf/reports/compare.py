"""`compare`: two runs on the test cases that neither was trained on."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nested_mil_tf.kinds.answers import Answer
from nested_mil_tf.model.model import Model
from nested_mil_tf.model.model_files import load_models
from nested_mil_tf.model.predictor import Predictor
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.rows import Row, answer_row
from nested_mil_tf.reports.pages.comparison import Change, Comparison, write_comparison_page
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
from tf_records.sources.names import listing
from tf_records.spreadsheet import table_rows

_log = logging.getLogger(__name__)
_HEADER = ("bag_id", "truth", "old", "new", "change", "old_review", "new_review")
_FILES = {
    "comparison.json": b'"verdict"',
    "comparison.csv": ",".join(_HEADER).encode(),
    "comparison.html": b"<title>Comparison",
}


@dataclass(frozen=True)
class _Trained:
    run: RunFolder
    model: Model


@dataclass(frozen=True)
class _Side:
    answers: list[Any]
    measured: np.ndarray
    review: np.ndarray


def compare_runs(old: RunFolder, new: RunFolder, records: Records, out: str) -> dict[str, Any]:
    summary_path, table_path, page_path = own_paths(out, _FILES)
    pairs = _paired(old, new)
    targets = [records.of_target(pair[1].model.data.target_name) for pair in pairs]
    bags = list(map(_unseen, pairs, targets))
    before, after = (_scored([pair[at].model for pair in pairs], targets, bags) for at in (0, 1))
    parts = list(map(_compared, pairs, targets, bags, before, after))
    summaries = {own.models[1].target.name: own.summary for own in parts}
    verdict = _over_all(summaries.values())
    summary = {"verdict": verdict, "targets": summaries} if parts[1:] else parts[0].summary
    storage.write_json(summary_path, summary)
    with table_rows(table_path, [*_HEADER, *["target"] * bool(parts[1:])]) as write:
        for part, name in zip(parts, summaries, strict=True):
            for own in part.changes:
                flags = [str(flag).lower() for flag in own.review]
                cells = [records.entries[own.bag].id, own.truth, *own.answers, own.kind, *flags]
                write([*cells, *[name] * bool(parts[1:])])
            _say(part.summary, f"{new.name} against {old.name}{name and f', in {name}'}")
    write_comparison_page(page_path, (old, new), records, verdict, parts)
    _log.info("%s shows them, and %s lists them.", page_path, table_path)
    return summary


def _paired(old: RunFolder, new: RunFolder) -> list[tuple[_Trained, _Trained]]:
    """By the targets' names. The one target of a run, which has no name, is the other's first."""
    earlier, later = (list(map(_Trained, run.by_target, load_models(run))) for run in (old, new))
    pairs = [
        (first, second)
        for first in earlier
        for second in later
        if first.model.target.name == second.model.target.name
    ] or [(earlier[0], later[0])]
    for first, second in pairs:
        if first.model.task.noun != second.model.task.noun or (
            earlier[1:] and later[1:] and first.model.target.name != second.model.target.name
        ):
            was, now = (own.model.target.name or own.model.task.noun for own in (first, second))
            raise InputError(
                f"{old.path} gives {was}, and {new.path} gives {now}. Compare runs with the same "
                "target."
            )
    compared = [own.run for pair in pairs for own in pair]
    if alone := [own.model.target.name for own in (*earlier, *later) if own.run not in compared]:
        _log.warning("Targets that only one run has are not compared: %s.", listing(alone))
    return pairs


def _unseen(pair: Sequence[_Trained], records: Records) -> np.ndarray:
    test = records.labelled("test")
    bags = test[~(seen_by(pair[0].run, records) | seen_by(pair[1].run, records))[test]]
    if not len(bags):
        raise InputError(
            f"{records.folder} has no labelled test case that neither run was trained on. Give "
            "other --records."
        )
    return bags


def _compared(
    pair: Sequence[_Trained], records: Records, bags: np.ndarray, before: _Side, after: _Side
) -> Comparison:
    task, entries = pair[1].model.task, [records.entries[bag] for bag in bags]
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
        "seen_bags": len(records.labelled("test")) - len(bags),
        **{kind: sum(own.kind == kind for own in changes) for kind in ("better", "worse")},
    }
    return Comparison([own.model for own in pair], summary, changes)


def _over_all(summaries: Iterable[Mapping[str, Any]]) -> str:
    verdicts = [own["verdict"] for own in summaries]
    clear = {"better", "worse"}.intersection(verdicts)
    return "better in some ways, and worse in others" if len(clear) > 1 else [*clear, *verdicts][0]


def _scored(
    models: Sequence[Model], targets: Sequence[Records], bags: Sequence[np.ndarray]
) -> list[_Side]:
    """A model goes without a view that it has not learnt, and is wrong about such a class."""
    predictor, every = Predictor(*models), np.unique(np.concatenate(bags))
    interface = predictor.interface
    check_records(interface, targets[0])
    cases = (case_of(targets[0], bag, interface) for bag in every)
    answered = progress(answers(predictor, cases, False), "Scoring", len(every), "cases")
    given = [
        (
            answer_row(interface, bag, answer, 0),
            {n: own for n, own in answer.items() if n != "photo_prints"},
        )
        for bag, answer in answered
    ]
    of_each = [[given[at] for at in every.searchsorted(own)] for own in bags]
    return list(map(_side, models, targets, bags, of_each))


def _side(
    model: Model, records: Records, bags: np.ndarray, given: Sequence[tuple[Row, Answer]]
) -> _Side:
    target = model.target
    estimates = np.stack([target.kind.estimates_in(target.own(answer)) for _, answer in given])
    shown = [row[target.prefix + target.kind.answer_columns[0]] for row, _ in given]
    is_known = of_learnt_classes(model.task, records, bags)
    # A case without an answer gets the guess that needs no model.
    estimates[[own == "" for own in shown]] = model.calibration.prior
    measured = np.zeros(len(bags))
    if is_known.any():
        present = np.ones((is_known.sum(), len(model.data.sub_bags)), bool)
        results = judge(model, records, bags[is_known], estimates[is_known], present)
        measured[is_known] = measured_bags(model, results)
    return _Side(shown, measured, np.array([row["review"] for row, _ in given]))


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


def _say(summary: dict[str, Any], title: str) -> None:
    (low, high), measure = summary["change_interval"], summary["measure"].replace("_", " ")
    lines = [
        f"{title}: {summary['verdict']}.",
        f"On {summary['bags']:,} test cases that neither was trained on, {measure} went "
        f"from {summary['old']:.4g} to {summary['new']:.4g}: a change of {summary['change']:+.3g}, "
        f"and between {low:+.3g} and {high:+.3g} with 95% confidence.",
        f"The share for review went from {summary['old_review_share']:.0%} to "
        f"{summary['new_review_share']:.0%}.",
        f"Answers that got better: {summary['better']:,}. Worse: {summary['worse']:,}.",
    ]
    if summary["seen_bags"]:
        lines.append(f"Test cases left out because a run had seen them: {summary['seen_bags']:,}.")
    _log.info("%s", "\n".join(lines))
