"""`audit`: lists likely wrong labels, copies that disagree, and reused and odd photos.

A label is checked against the out-of-fold estimates that `train` stored, since a model agrees with
any label that it has learnt by heart. The model itself answers only the cases that have none.
"""

import logging
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np

from nested_mil_tf.config import BackbonePrecision
from nested_mil_tf.encoders.quantised import training_precision
from nested_mil_tf.inference.held_out import load_held_out
from nested_mil_tf.inference.model import Model, TargetModel
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.outputs import estimates_in
from nested_mil_tf.reports.audit.copied_cases import conflicting_copies
from nested_mil_tf.reports.audit.corrections import Corrections, write_corrections
from nested_mil_tf.reports.audit.findings import (
    CONFLICTING_COPIES,
    KINDS,
    ODD_PHOTO,
    REUSED_PHOTO,
    SUSPECT_LABEL,
    AuditedTarget,
    Finding,
)
from nested_mil_tf.reports.audit.page import COUNTS_FILE, PAGE_FILE, link_audit, write_audit_page
from nested_mil_tf.reports.audit.photos import PhotoChecker
from nested_mil_tf.reports.pages.numbers import counted
from nested_mil_tf.reports.results import make_results, right_bags
from nested_mil_tf.reports.stored_cases import (
    StoredAnswers,
    check_records,
    is_blank,
    log_if_grown,
    scorable_bags,
)
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from nested_mil_tf.review.reuse.sought import SoughtCase
from nested_mil_tf.runs.run_folder import RunFolder, TargetFolder
from nested_mil_tf.runs.seen_cases import same_cases, seen_by
from nested_mil_tf.tasks.base import Answer
from tf_records import storage
from tf_records.bag import SPLITS, Bag
from tf_records.progress import progress
from tf_records.records import Records
from tf_records.tables.earlier_outputs import check_may_overwrite_table
from tf_records.tables.write import Rounded, table_rows

_log = logging.getLogger(__name__)

_TABLE_FILE = "audit.csv"
_HEADER = ("kind", "bag_id", "other_bag_id", "path", "score")
_SCORE_DIGITS = 6
_SUSPECT_THRESHOLD = 0.9

_Estimates = dict[int, np.ndarray]
"""One target's estimates, such as probabilities, by the case's position in the records."""


def audit_run(run: RunFolder, records: Records) -> dict[str, int]:
    """Writes audit.csv, .html, .json and a table for corrections, and returns the counts."""
    check_may_overwrite_table(run.file(_TABLE_FILE), _HEADER, [*_HEADER, "target"])
    model = load_model(run)
    audited_position = same_cases(run, records)
    estimates_by_target = [
        _out_of_fold_estimates(folder, target, audited_position)
        for folder, target in zip(run.targets, model.targets, strict=True)
    ]
    check_records(model.card, records)

    # The model must answer each case with a label to check that has no out-of-fold estimate.
    to_answer: set[int] = set()
    trained_but_not_held_out: set[int] = set()
    unlearnt_count = 0
    checkable_by_target = []
    for folder, target, estimates in zip(
        run.targets, model.targets, estimates_by_target, strict=True
    ):
        target_records = target.target_records(records)
        labelled = target_records.labelled(*SPLITS)
        checkable = scorable_bags(target.task, target_records, labelled)
        checkable_by_target.append(checkable)
        unlearnt_count += len(labelled) - len(checkable)
        to_answer |= set(checkable) - estimates.keys()
        trained_on = np.flatnonzero(seen_by(folder, records)).tolist()
        trained_but_not_held_out |= set(trained_on) - estimates.keys()

    findings = _check_photos_and_answer(
        run, model, records, estimates_by_target, to_answer, trained_but_not_held_out
    )
    targets = [
        _audited_target(target, records, bags, estimates)
        for target, bags, estimates in zip(
            model.targets, checkable_by_target, estimates_by_target, strict=True
        )
    ]
    for audited in targets:
        findings += _suspect_labels(audited)
    records_by_name = {target.model.spec.name: target.records for target in targets}
    findings += conflicting_copies(records_by_name, findings)
    findings.sort(key=lambda finding: (KINDS.index(finding.kind), -finding.score))

    counts = {kind: sum(finding.kind == kind for finding in findings) for kind in KINDS}
    counts["reused_across_splits"] = sum(finding.crosses_splits for finding in findings)
    counts["bags"] = len(records.entries)
    counts["judged_in_training"] = len(trained_but_not_held_out)
    if unlearnt_count:
        counts["bags_of_new_classes"] = unlearnt_count
    _write_outputs(run, records, targets, findings, counts)
    log_if_grown(records, "audit")
    return counts


def _out_of_fold_estimates(
    folder: TargetFolder, model: TargetModel, audited_position: Mapping[int, int]
) -> _Estimates:
    """Returns the estimates for the cases that training held out, and that are unchanged since.

    `audited_position` maps an unchanged case's position in the run's records to its position in
    the audited records.
    """
    held_out = load_held_out(folder, "`audit`").tagged  # With the views that they came with.
    # The cues, such as missing views, only widen an amount's interval.
    estimates = model.calibration.estimates(held_out.scores, held_out.error_cues)
    return {
        audited_position[bag]: row
        for bag, row in zip(held_out.bags, estimates, strict=True)
        if bag in audited_position
    }


def _check_photos_and_answer(
    run: RunFolder,
    model: Model,
    records: Records,
    estimates_by_target: Sequence[_Estimates],
    to_answer: Container[int],
    trained_on: Container[int],
) -> list[Finding]:
    """Returns the reused and odd photos, and adds the missing estimates to `estimates_by_target`.

    The two jobs are done together so that a case passes through the model at most once. The model
    answers the cases `to_answer`, those that no target held out, and those with photos whose
    fingerprints the run's index lacks. Other cases' photos are checked by their stored
    fingerprints.
    """
    card = model.card
    case_count = len(records.entries)
    with EarlierPhotos(run.photo_index, card.copy_threshold) as earlier:
        checker = PhotoChecker(model, records, earlier.index)
        for_model = []
        for position in progress(range(case_count), "Auditing", case_count, "cases"):
            was_held_out = any(position in estimates for estimates in estimates_by_target)
            if position in to_answer or not was_held_out:
                for_model.append(position)
            elif records.entries[position].photo_hashes:
                sought = SoughtCase.of(records.read(position))
                if earlier.index.recall(sought):
                    checker.add(position, sought, is_new=False)
                else:
                    for_model.append(position)

        for position, (case, answer) in _answers(model, records, for_model, trained_on):
            if not is_blank(case):
                for spec, estimates in zip(card.targets, estimates_by_target, strict=True):
                    estimates.setdefault(position, estimates_in(answer, spec))
            if card.gives_fingerprints and case.photos:
                sought = earlier.sought_case(case, answer)
                checker.add(position, sought, is_new=not earlier.index.recall(sought))
        return checker.findings()


def _answers(
    model: Model, records: Records, positions: Sequence[int], trained_on: Container[int]
) -> Iterator[tuple[int, tuple[Bag, Answer]]]:
    """Yields each position with its case and answer.

    Cases that were `trained_on` are answered in training's precision, whose features are cached.
    """
    configs = [member.spec.config for target in model.targets for member in target.members]
    by_precision: dict[BackbonePrecision, list[int]] = defaultdict(list)
    in_training = training_precision(*configs)
    for position in positions:
        by_precision[in_training if position in trained_on else "float32"].append(position)
    for precision, alike in by_precision.items():
        bags = np.array(alike)
        stored = StoredAnswers(model, records, bags, precision)
        yield from zip(alike, stored.of(bags, "Answering the other cases"), strict=True)


def _audited_target(
    model: TargetModel, records: Records, bags: np.ndarray, estimates: _Estimates
) -> AuditedTarget:
    """Returns the target with its results on those of the `bags` that have estimates."""
    target_records = model.target_records(records)
    bags = bags[np.isin(bags, list(estimates))]
    # The shape is given, since there may be no bags.
    shape = (len(bags), len(model.calibration.prior))
    stacked = np.array([estimates[bag] for bag in bags], np.float32).reshape(shape)
    # `make_results` needs the views only for the review flags, which an audit does not use.
    all_present = np.ones((len(bags), len(model.schema.sub_bags)), bool)
    results = make_results(model, target_records, bags, stacked, all_present)
    return AuditedTarget(model, target_records, results)


def _suspect_labels(target: AuditedTarget) -> Iterator[Finding]:
    """Yields the cases whose estimates speak strongly against their recorded answer."""
    model, _, results = target
    scores = model.task.label_error_scores(results)
    is_suspect = ~right_bags(model, results) & (scores >= _SUSPECT_THRESHOLD)
    for row in np.flatnonzero(is_suspect).tolist():
        bag = int(results.bags[row])
        yield Finding(SUSPECT_LABEL, bag, float(scores[row]), row=row, target=model.spec.name)


def _write_outputs(
    run: RunFolder,
    records: Records,
    targets: Sequence[AuditedTarget],
    findings: Sequence[Finding],
    counts: Mapping[str, int],
) -> None:
    """Writes the audit's files into the run's folder, and logs what was found."""
    _write_table(run.file(_TABLE_FILE), records, findings, with_target=len(targets) > 1)
    corrections = write_corrections(run, records, [target.records for target in targets], findings)
    write_audit_page(run, records, targets, findings, counts, corrections)
    storage.write_json(run.file(COUNTS_FILE), counts)
    link_audit(run)
    _log_summary(run, counts, corrections)


def _write_table(
    path: str, records: Records, findings: Sequence[Finding], with_target: bool
) -> None:
    """Writes audit.csv, with a row a finding."""
    with table_rows(path, [*_HEADER, "target"] if with_target else _HEADER) as write:
        for finding in findings:
            case_id = records.entries[finding.bag].id
            score = Rounded(finding.score, _SCORE_DIGITS)
            cells = [finding.kind, case_id, finding.other_case, finding.photo, score]
            write([*cells, finding.target] if with_target else cells)


def _log_summary(
    run: RunFolder, counts: Mapping[str, int], corrections: Corrections | None
) -> None:
    """Logs the counts, what the audit could not check, and how to correct a case."""
    _log.info(
        "Of %s: %s, %s with another answer, %s, and %s, %d across splits.",
        counted(counts["bags"], "case"),
        counted(counts[SUSPECT_LABEL], "suspect label"),
        counted(counts[CONFLICTING_COPIES], "copied case"),
        counted(counts[ODD_PHOTO], "odd photo"),
        counted(counts[REUSED_PHOTO], "reused photo"),
        counts["reused_across_splits"],
    )
    if counts["judged_in_training"]:
        _log.warning(
            "%d training cases have no held-out prediction, so a wrong label that the model "
            "learnt by heart is missed. A run with a frozen backbone and no dates holds every "
            "case out, until its photos or columns change.",
            counts["judged_in_training"],
        )
    if unlearnt_count := counts.get("bags_of_new_classes"):
        _log.warning(
            "%d cases have a class that the model has not learnt, so their labels are not judged.",
            unlearnt_count,
        )
    _log.info("Wrote %s and %s", run.file(_TABLE_FILE), run.file(PAGE_FILE))
    if corrections:
        _log.info(
            "To correct a case, type its answer into %s. A blank changes nothing. Then run:\n%s",
            corrections.path,
            corrections.command,
        )
