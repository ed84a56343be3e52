"""`compare`: scores two runs on the test cases that neither was trained on."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nested_mil_tf.calibration.statistics import mean_or_none
from nested_mil_tf.inference.model import Model, TargetModel
from nested_mil_tf.inference.model_card import target_prefix
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.outputs import estimates_in
from nested_mil_tf.prediction.rows import answer_row
from nested_mil_tf.reports.compare.comparison import (
    Change,
    Comparison,
    ShownAnswer,
    TargetComparison,
    TargetPair,
)
from nested_mil_tf.reports.compare.page import comparison_text, write_comparison_page
from nested_mil_tf.reports.compare.paired import (
    BETTER,
    TOO_CLOSE,
    WORSE,
    paired_interval,
    verdict_on,
)
from nested_mil_tf.reports.compare.recommendation import recommend
from nested_mil_tf.reports.outcomes import (
    CaseReviewFlags,
    Outcome,
    case_outcome,
    flags_in,
    target_outcome,
)
from nested_mil_tf.reports.promises import check_promise
from nested_mil_tf.reports.results import make_results, measured_bags
from nested_mil_tf.reports.spot_checks import promise_in_use
from nested_mil_tf.reports.stored_cases import (
    StoredAnswers,
    check_records,
    has_learnt_classes,
    recorded_answer,
)
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.seen_cases import seen_by
from nested_mil_tf.tasks.base import Metrics
from tf_records import storage
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.tables.earlier_outputs import check_may_overwrite_table, checked_output_paths
from tf_records.tables.write import table_rows

_log = logging.getLogger(__name__)

_HEADER = ("bag_id", "truth", "old", "new", "change", "old_review", "new_review")
# A file is replaced only if it contains these bytes, which show that `compare` wrote it.
_MARKER_OF_FILE = {
    "comparison.json": b'"verdict"',
    "comparison.csv": ",".join(_HEADER).encode(),
    "comparison.html": b"<title>Comparison",
}


@dataclass(frozen=True)
class _RunAnswers:
    """Holds one run's answers, by a target's name and a case's position in the records."""

    cells: dict[tuple[str, int], Any]
    """The labels or the value, as predictions.csv would give them."""
    estimates: dict[tuple[str, int], np.ndarray]
    flags: dict[int, CaseReviewFlags]
    """By the position alone."""


@dataclass(frozen=True)
class _TargetScores:
    """Holds how one run did on one target. All but the promise have a row a case."""

    answers: Sequence[ShownAnswer]
    measured: np.ndarray
    """Each case's part in the task's measure, such as its error."""
    outcome: Outcome
    promise: Metrics


def compare_runs(old: RunFolder, new: RunFolder, records: Records, out: str) -> Metrics:
    """Writes comparison.json, .csv and .html into `out`, and returns the content of the first."""
    summary_path, table_path, page_path = checked_output_paths(out, _MARKER_OF_FILE)
    check_may_overwrite_table(table_path, _HEADER, [*_HEADER, "target"])
    comparison = _compare(old, new, records)
    storage.write_json(summary_path, comparison.summary)
    _write_table(table_path, records, comparison.targets, with_target=comparison.pair_count > 1)
    write_comparison_page(page_path, comparison, records)
    _log.info("%s", comparison_text(comparison))
    _log.info("%s shows the changed cases, and %s lists them.", page_path, table_path)
    return comparison.summary


def _compare(old: RunFolder, new: RunFolder, records: Records) -> Comparison:
    """Answers the test cases that neither run has seen with both, and returns the findings."""
    old_model = load_model(old)
    new_model = load_model(new)
    pairs = _pair_targets(old_model, new_model)
    _check_same_targets(pairs, old, new)

    seen_by_old = _seen_for_any_target(old, records)
    seen_by_new = _seen_for_any_target(new, records)
    is_unseen = ~(seen_by_old | seen_by_new)
    tests_by_target = [pair.new.target_records(records).labelled("test") for pair in pairs]
    test_cases = np.unique(np.concatenate(tests_by_target))
    cases = test_cases[is_unseen[test_cases]]
    if not len(cases):
        raise InputError(
            f"{records.folder} has no labelled test case that neither run was trained on. Give "
            "other --records."
        )
    old_answers = _answer_cases(old_model, records, cases)
    new_answers = _answer_cases(new_model, records, cases)

    targets = []
    old_outcomes = []
    new_outcomes = []
    untested_names = []
    for pair, tests in zip(pairs, tests_by_target, strict=True):
        bags = tests[is_unseen[tests]]
        if not len(bags):
            untested_names.append(pair.name)
            continue
        target_records = pair.new.target_records(records)
        old_scores = _score_target(pair.old, target_records, bags, old_answers)
        new_scores = _score_target(pair.new, target_records, bags, new_answers)
        targets.append(_compare_target(pair, target_records, old_scores, new_scores))
        old_outcomes.append(old_scores.outcome)
        new_outcomes.append(new_scores.outcome)

    whole_cases = _review_figures(
        case_outcome(old_outcomes, old_answers.flags), case_outcome(new_outcomes, new_answers.flags)
    )
    whole_cases["seen_bags"] = len(test_cases) - len(cases)
    if len(old_model.targets) > 1 or len(new_model.targets) > 1:
        whole_cases |= {
            "untested_targets": untested_names,
            "old_only_targets": _unpaired_names(old_model, [pair.old for pair in pairs]),
            "new_only_targets": _unpaired_names(new_model, [pair.new for pair in pairs]),
            "targets": {target.name: target.summary for target in targets},
        }
    newly_learnt = int((seen_by_new & ~seen_by_old).sum())
    summary = _summary(whole_cases, targets, newly_learnt, has_one_pair=len(pairs) == 1)
    return Comparison(old, new, summary, targets, pair_count=len(pairs))


def _pair_targets(old: Model, new: Model) -> list[TargetPair]:
    """Pairs the models' targets by name. If no name is in both, it pairs the first of each.

    That is how a run's only target, which has no name, finds its match among several.
    """
    new_target_named = {target.spec.name: target for target in new.targets}
    pairs = [
        TargetPair(target, new_target_named[target.spec.name])
        for target in old.targets
        if target.spec.name in new_target_named
    ]
    return pairs or [TargetPair(old.targets[0], new.targets[0])]


def _check_same_targets(pairs: Sequence[TargetPair], old: RunFolder, new: RunFolder) -> None:
    """Refuses a pair with different kinds of answer, or with two different names."""
    both_have_several = len(old.targets) > 1 and len(new.targets) > 1
    for pair in pairs:
        names_differ = both_have_several and pair.old.spec.name != pair.new.spec.name
        if pair.old.task.noun != pair.new.task.noun or names_differ:
            old_gives = pair.old.spec.name or pair.old.task.noun
            new_gives = pair.new.spec.name or pair.new.task.noun
            raise InputError(
                f"{old.path} gives {old_gives}, and {new.path} gives {new_gives}. Compare runs "
                "with the same target."
            )


def _unpaired_names(model: Model, paired: Sequence[TargetModel]) -> list[str]:
    """Returns the names of the model's targets that are not among the `paired`."""
    paired_names = {target.spec.name for target in paired}
    return [target.spec.name for target in model.targets if target.spec.name not in paired_names]


def _seen_for_any_target(run: RunFolder, records: Records) -> np.ndarray:
    """Marks the records' cases that any of the run's targets was trained or chosen on."""
    return np.any([seen_by(folder, records) for folder in run.targets], axis=0)


def _answer_cases(model: Model, records: Records, cases: np.ndarray) -> _RunAnswers:
    """Answers the cases for all of a run's targets, since any may flag a case.

    Views that the run has not learnt are left out.
    """
    card = model.card
    check_records(card, records)
    answered = StoredAnswers(model, records, cases).of(cases, "Scoring")
    run_answers = _RunAnswers(cells={}, estimates={}, flags={})
    for bag, (case, answer) in zip(cases.tolist(), answered, strict=True):
        row = answer_row(card, case, answer)
        for target in model.targets:
            key = (target.spec.name, bag)
            run_answers.cells[key] = row[target_prefix(target.spec) + target.task.answer_columns[0]]
            run_answers.estimates[key] = estimates_in(answer, target.spec)
        run_answers.flags[bag] = flags_in(answer, card)
    return run_answers


def _score_target(
    model: TargetModel, records: Records, bags: np.ndarray, run_answers: _RunAnswers
) -> _TargetScores:
    """Sets one run's answers for one target beside the truth of these `bags`."""
    keys = [(model.spec.name, bag) for bag in bags.tolist()]
    cells = [run_answers.cells[key] for key in keys]
    estimates = np.stack([run_answers.estimates[key] for key in keys])
    # A case without an answer gets the prior, which is the same guess for every case.
    is_unanswered = [cell == "" for cell in cells]
    estimates[is_unanswered] = model.calibration.prior

    # Cases of a class that the model has not learnt keep this value, which counts as a miss: 0 for
    # an accuracy, and an error of one step for ordered classes.
    measured = np.full(len(bags), 1.0 if model.task.lower_is_better else 0.0)
    is_learnt = has_learnt_classes(model.task, records, bags)
    results = None
    if is_learnt.any():
        # `make_results` needs the views only for review flags, and `run_answers` has the real ones.
        all_present = np.ones((is_learnt.sum(), len(model.schema.sub_bags)), bool)
        results = make_results(model, records, bags[is_learnt], estimates[is_learnt], all_present)
        measured[is_learnt] = measured_bags(model, results)

    outcome = target_outcome(model, records, bags, results, run_answers.flags)
    shown = [
        ShownAnswer(cell, is_flagged)
        for cell, is_flagged in zip(cells, outcome.flagged.tolist(), strict=True)
    ]
    promise = check_promise(model, outcome, results, promise_in_use(model, records))
    return _TargetScores(shown, measured, outcome, promise)


def _compare_target(
    pair: TargetPair, records: Records, old: _TargetScores, new: _TargetScores
) -> TargetComparison:
    """Returns one target's figures for comparison.json, and the cases that changed."""
    task = pair.new.task
    differences = new.measured - old.measured
    interval = paired_interval(differences, new.outcome.groups.tolist())
    gains = -differences if task.lower_is_better else differences
    changes = _changed_cases(records, old, new, gains)
    summary = {
        "verdict": verdict_on(interval, task.lower_is_better),
        "measure": task.measure,
        "old": float(old.measured.mean()),
        "new": float(new.measured.mean()),
        "change": float(differences.mean()),
        "change_interval": list(interval),
        **_review_figures(old.outcome, new.outcome),
        "seen_bags": len(records.labelled("test")) - len(differences),
        "better": sum(change.kind == BETTER for change in changes),
        "worse": sum(change.kind == WORSE for change in changes),
    }
    for side, scores in (("old", old), ("new", new)):
        unflagged = ~scores.outcome.flagged
        summary[f"{side}_unflagged_measure"] = mean_or_none(scores.measured[unflagged])
        summary[f"{side}_promise"] = scores.promise
    return TargetComparison(pair, summary, changes)


def _changed_cases(
    records: Records, old: _TargetScores, new: _TargetScores, gains: np.ndarray
) -> list[Change]:
    """Returns the cases whose answer or flag changed: the largest first, a loss before a gain."""
    changes = []
    for row, bag in enumerate(new.outcome.bags.tolist()):
        if old.answers[row] != new.answers[row]:
            recorded = recorded_answer(records.entries[bag])
            changes.append(Change(bag, gains[row], recorded, old.answers[row], new.answers[row]))
    return sorted(changes, key=lambda change: (-abs(change.gain), change.gain))


def _review_figures(old: Outcome, new: Outcome) -> Metrics:
    """Returns the share of cases that each run flags, and the accuracy on those that it does not.

    The outcomes are those of one target, or of whole cases.
    """
    figures: Metrics = {"bags": len(new.bags)}
    for side, outcome in (("old", old), ("new", new)):
        figures[f"{side}_review_share"] = float(outcome.flagged.mean())
        figures[f"{side}_unflagged_bags"] = outcome.unflagged_bags
        figures[f"{side}_unflagged_accuracy"] = outcome.unflagged_accuracy
    more_flags = new.flagged.astype(float) - old.flagged
    figures["review_change_interval"] = list(paired_interval(more_flags, new.groups.tolist()))
    return figures


def _summary(
    whole_cases: Metrics, targets: Sequence[TargetComparison], newly_learnt: int, has_one_pair: bool
) -> Metrics:
    """Returns the content of comparison.json. A lone pair's figures are at its top level.

    `newly_learnt` counts the cases that only the new model has learnt from.
    """
    figures_by_name = {target.name: target.summary for target in targets}
    recommendation = recommend(whole_cases, figures_by_name, newly_learnt)
    summary: Metrics = {
        "verdict": _overall_verdict(target.summary["verdict"] for target in targets),
        "recommendation": recommendation.action,
        "reasons": recommendation.reasons,
    }
    if has_one_pair:
        summary |= targets[0].summary
    return summary | whole_cases


def _overall_verdict(verdicts: Iterable[str]) -> str:
    """Returns one verdict for all targets. Those that are too close to tell are ignored."""
    clear_verdicts = set(verdicts) - {TOO_CLOSE}
    if len(clear_verdicts) > 1:
        return "better in some ways, and worse in others"
    return clear_verdicts.pop() if clear_verdicts else TOO_CLOSE


def _write_table(
    path: str, records: Records, targets: Sequence[TargetComparison], with_target: bool
) -> None:
    """Writes comparison.csv, with a row for each answer or flag that changed."""
    with table_rows(path, [*_HEADER, "target"] if with_target else _HEADER) as write:
        for target in targets:
            for change in target.changes:
                cells = [
                    records.entries[change.bag].id,
                    change.recorded,
                    change.old.cell,
                    change.new.cell,
                    change.kind,
                    str(change.old.is_flagged).lower(),
                    str(change.new.is_flagged).lower(),
                ]
                write([*cells, target.name] if with_target else cells)
