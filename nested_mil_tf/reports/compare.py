"""`compare`: two runs on the test cases that neither was trained on."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nested_mil_tf.calibration.statistics import mean_or_none
from nested_mil_tf.inference.cases import read_stored_case
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.model_card import target_prefix
from nested_mil_tf.inference.model_files import load_run_model
from nested_mil_tf.inference.outputs import estimates_in, task_of
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.rows import Row, answer_row
from nested_mil_tf.reports.outcomes import Flags, Outcome, case_outcome, flags_in, target_outcome
from nested_mil_tf.reports.pages.comparison import (
    Change,
    Comparison,
    TargetComparison,
    comparison_text,
    write_comparison_page,
)
from nested_mil_tf.reports.paired import paired_interval, verdict_on
from nested_mil_tf.reports.promise import promise_in_use
from nested_mil_tf.reports.recommendation import recommend
from nested_mil_tf.reports.results import judge, measured_bags
from nested_mil_tf.reports.stored_cases import (
    check_records,
    of_learnt_classes,
    recorded_answer,
)
from nested_mil_tf.reports.verdicts import judged_promise
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.seen_cases import seen_by
from nested_mil_tf.tasks.base import Answer, Metrics
from tf_records import storage
from tf_records.errors import InputError
from tf_records.progress import progress
from tf_records.records import Records
from tf_records.storage.earlier_outputs import check_is_own_table, own_paths
from tf_records.tables.write import table_rows

_log = logging.getLogger(__name__)
_HEADER = ("bag_id", "truth", "old", "new", "change", "old_review", "new_review")
_FILES = {
    "comparison.json": b'"verdict"',
    "comparison.csv": ",".join(_HEADER).encode(),
    "comparison.html": b"<title>Comparison",
}

_Pair = tuple[TargetModel, TargetModel]
"""The old and the new model of one target."""


@dataclass(frozen=True)
class _Answered:
    """One run's answers, by position in the records."""

    rows: Mapping[int, Row]
    outputs: Mapping[int, Answer]
    flags: Flags


@dataclass(frozen=True)
class _Side:
    """One run's results for one target, with a row for each case of the outcome."""

    answers: list[Any]
    measured: np.ndarray
    outcome: Outcome
    promise: Metrics


def compare_runs(old: RunFolder, new: RunFolder, records: Records, out: str) -> dict[str, Any]:
    summary_path, table_path, page_path = own_paths(out, _FILES)
    check_is_own_table(table_path, _HEADER, [*_HEADER, "target"])
    old_model = load_run_model(old)
    new_model = load_run_model(new)
    models = old_model.targets, new_model.targets
    pairs = _paired(old, new, *models)
    seen_by_old, seen_by_new = (_seen_for_any_target(run, records) for run in (old, new))
    views = [records.of_target(pair[1].spec.name) for pair in pairs]
    tests = [view.labelled("test") for view in views]
    unseen = [bags[~(seen_by_old | seen_by_new)[bags]] for bags in tests]
    cases = np.unique(np.concatenate(unseen))
    if not len(cases):
        raise InputError(
            f"{records.folder} has no labelled test case that neither run was trained on. Give "
            "other --records."
        )
    before = _answered(run_predictor(old_model, old), records, cases)
    after = _answered(run_predictor(new_model, new), records, cases)
    parts, sides, untested = [], [], []
    for pair, view, bags in zip(pairs, views, unseen, strict=True):
        if len(bags):
            sides.append((_side(pair[0], view, bags, before), _side(pair[1], view, bags, after)))
            parts.append(_compared(pair, view, *sides[-1]))
        else:
            untested.append(_name(pair))
    whole = _review_figures(
        case_outcome([first.outcome for first, _ in sides], before.flags),
        case_outcome([second.outcome for _, second in sides], after.flags),
    )
    whole["seen_bags"] = len(np.unique(np.concatenate(tests))) - len(cases)
    by_name = {part.name: part.summary for part in parts}
    if any(len(of_run) > 1 for of_run in models):
        whole |= {"untested_targets": untested, **_unpaired(pairs, models), "targets": by_name}
    advice = recommend(whole, by_name, int((seen_by_new & ~seen_by_old).sum()))
    summary = {
        "verdict": _over_all(by_name.values()),
        "recommendation": advice.action,
        "reasons": advice.reasons,
        **(parts[0].summary if len(pairs) == 1 else {}),
        **whole,
    }
    comparison = Comparison((old, new), summary, parts)
    storage.write_json(summary_path, summary)
    _write_table(table_path, records, parts, with_target=len(pairs) > 1)
    write_comparison_page(page_path, comparison, records)
    _log.info("%s", comparison_text(comparison))
    _log.info("%s shows the changed cases, and %s lists them.", page_path, table_path)
    return summary


def _paired(
    old: RunFolder, new: RunFolder, earlier: Sequence[TargetModel], later: Sequence[TargetModel]
) -> list[_Pair]:
    """Pairs targets by name. The one target of a run, which has no name, is the other's first."""
    pairs = [
        (first, second)
        for first in earlier
        for second in later
        if first.spec.name == second.spec.name
    ] or [(earlier[0], later[0])]
    both_have_several = len(earlier) > 1 and len(later) > 1
    for first, second in pairs:
        names_differ = both_have_several and first.spec.name != second.spec.name
        if first.task.noun != second.task.noun or names_differ:
            was, now = (model.spec.name or model.task.noun for model in (first, second))
            raise InputError(
                f"{old.path} gives {was}, and {new.path} gives {now}. Compare runs with the same "
                "target."
            )
    return pairs


def _unpaired(pairs: Sequence[_Pair], models: Sequence[Sequence[TargetModel]]) -> Metrics:
    """Names the targets that only one run has."""
    unpaired = {}
    for at, side in enumerate(("old", "new")):
        paired = {pair[at].spec.name for pair in pairs}
        names = [model.spec.name for model in models[at]]
        unpaired[f"{side}_only_targets"] = [name for name in names if name not in paired]
    return unpaired


def _name(pair: _Pair) -> str:
    return pair[1].spec.name or pair[0].spec.name


def _seen_for_any_target(run: RunFolder, records: Records) -> np.ndarray:
    return np.any([seen_by(folder, records) for folder in run.by_target], axis=0)


def _answered(predictor: Predictor, records: Records, cases: np.ndarray) -> _Answered:
    """Asks all of a run's targets, since any may flag a case. Unlearnt views are left out."""
    card = predictor.card
    check_records(card, records)
    stored = (read_stored_case(records, bag, card) for bag in cases)
    shown = progress(answers(predictor, stored), "Scoring", len(cases), "cases")
    rows, outputs, flags = {}, {}, {}
    for bag, (case, answer) in zip(cases.tolist(), shown, strict=True):
        rows[bag] = answer_row(card, case, answer)
        outputs[bag] = {name: output for name, output in answer.items() if name != "photo_prints"}
        flags[bag] = flags_in(answer, card)
    return _Answered(rows, outputs, flags)


def _side(model: TargetModel, records: Records, bags: np.ndarray, answered: _Answered) -> _Side:
    target = model.spec
    estimates = np.stack([estimates_in(answered.outputs[b], target) for b in bags])
    shown = [
        answered.rows[bag][target_prefix(target) + task_of(target).answer_columns[0]]
        for bag in bags
    ]
    # A case without an answer gets the guess that needs no model.
    estimates[[answer == "" for answer in shown]] = model.calibration.prior
    # A class that the model has not learnt is missed, by one step where classes have an order.
    measured = np.full(len(bags), 1.0 if model.task.lower_is_better else 0.0)
    results, is_learnt = None, of_learnt_classes(model.task, records, bags)
    if is_learnt.any():
        present = np.ones((is_learnt.sum(), len(model.schema.sub_bags)), bool)
        results = judge(model, records, bags[is_learnt], estimates[is_learnt], present)
        measured[is_learnt] = measured_bags(model, results)
    outcome = target_outcome(model, records, bags, results, answered.flags)
    in_use = promise_in_use(model, records)
    return _Side(shown, measured, outcome, judged_promise(model, outcome, results, in_use))


def _compared(pair: _Pair, records: Records, before: _Side, after: _Side) -> TargetComparison:
    task, change = pair[1].task, after.measured - before.measured
    interval = paired_interval(change, after.outcome.groups.tolist())
    changes = sorted(_changes(records, before, after, task.lower_is_better))
    summary = {
        "verdict": verdict_on(interval, task.lower_is_better),
        "measure": task.measure,
        "old": float(before.measured.mean()),
        "new": float(after.measured.mean()),
        "change": float(change.mean()),
        "change_interval": list(interval),
        **_review_figures(before.outcome, after.outcome),
        "seen_bags": len(records.labelled("test")) - len(change),
        **{kind: sum(case.kind == kind for case in changes) for kind in ("better", "worse")},
    }
    for name, side in (("old", before), ("new", after)):
        summary[f"{name}_unflagged_measure"] = mean_or_none(side.measured[~side.outcome.flagged])
        summary[f"{name}_promise"] = side.promise
    return TargetComparison(_name(pair), pair, summary, changes)


def _review_figures(before: Outcome, after: Outcome) -> Metrics:
    """Gives the share that is flagged, and how right the rest is, for a target or whole cases."""
    change = after.flagged.astype(float) - before.flagged
    figures: Metrics = {"bags": len(change)}
    for name, outcome in (("old", before), ("new", after)):
        figures[f"{name}_review_share"] = float(outcome.flagged.mean())
        figures[f"{name}_unflagged_bags"] = outcome.unflagged_bags
        figures[f"{name}_unflagged_accuracy"] = outcome.unflagged_right
    figures["review_change_interval"] = list(paired_interval(change, after.groups.tolist()))
    return figures


def _over_all(summaries: Iterable[Metrics]) -> str:
    verdicts = [summary["verdict"] for summary in summaries]
    clear = {"better", "worse"}.intersection(verdicts)
    return "better in some ways, and worse in others" if len(clear) > 1 else [*clear, *verdicts][0]


def _changes(
    records: Records, before: _Side, after: _Side, lower_is_better: bool
) -> Iterator[Change]:
    gains = (after.measured - before.measured) * (-1 if lower_is_better else 1)
    for at, (bag, gain) in enumerate(zip(after.outcome.bags.tolist(), gains, strict=True)):
        given = before.answers[at], after.answers[at]
        review = bool(before.outcome.flagged[at]), bool(after.outcome.flagged[at])
        if given[0] != given[1] or review[0] != review[1]:
            yield Change(
                -abs(gain), gain, bag, recorded_answer(records.entries[bag]), given, review
            )


def _write_table(
    path: str, records: Records, parts: Sequence[TargetComparison], with_target: bool
) -> None:
    with table_rows(path, [*_HEADER, "target"] if with_target else _HEADER) as write:
        for part in parts:
            for case in part.changes:
                flags = [str(flag).lower() for flag in case.review]
                cells = [records.entries[case.bag].id, case.truth, *case.answers, case.kind, *flags]
                write([*cells, part.name] if with_target else cells)
