"""`audit`: likely wrong labels, copies that disagree, and reused and odd photos."""

import logging
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np

from nested_mil_tf.inference.cases import read_stored_case
from nested_mil_tf.inference.held_out import load_held_out
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.model_files import load_run_model
from nested_mil_tf.inference.outputs import estimates_in
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.reports.copied_cases import conflicting_copies
from nested_mil_tf.reports.corrections import Corrections, write_corrections
from nested_mil_tf.reports.findings import (
    CONFLICTING_COPIES,
    KINDS,
    ODD_PHOTO,
    REUSED_PHOTO,
    SUSPECT_LABEL,
    Finding,
)
from nested_mil_tf.reports.pages import AUDIT_COUNTS, AUDIT_PAGE, link_audit, write_audit_page
from nested_mil_tf.reports.pages.numbers import counted
from nested_mil_tf.reports.results import judge, right_bags
from nested_mil_tf.reports.stored_cases import (
    check_records,
    is_blank,
    judged_bags,
    say_if_grown,
)
from nested_mil_tf.review.photo_index import Described, PhotoIndex
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos, descriptors_in
from nested_mil_tf.runs.run_folder import RunFolder, TargetFolder
from nested_mil_tf.runs.seen_cases import same_cases, seen_by
from nested_mil_tf.tasks.base import Results
from tf_records import storage
from tf_records.bag import SPLITS, Bag
from tf_records.progress import progress
from tf_records.records import Records
from tf_records.storage.earlier_outputs import check_is_own_table
from tf_records.tables.write import Rounded, table_rows

_log = logging.getLogger(__name__)
_TABLE_FILE = "audit.csv"
_HEADER = ("kind", "bag_id", "other_bag_id", "path", "score")
_LEAST_SUSPICION = 0.9


Estimates = dict[int, np.ndarray]
"""One target's, by bag."""


def audit_run(run: RunFolder, records: Records) -> dict[str, int]:
    check_is_own_table(run.file(_TABLE_FILE), _HEADER, [*_HEADER, "target"])
    model = load_run_model(run)
    predictor = run_predictor(model, run)
    models = model.targets
    targets = [records.of_target(model.spec.name) for model in models]
    now = same_cases(run, records)
    estimates = list(map(partial(_held_out, now), run.targets, models))
    check_records(predictor.card, records)
    labelled = [
        judged_bags(m.task, own, own.labelled(*SPLITS))
        for m, own in zip(models, targets, strict=True)
    ]
    seen = {
        bag
        for folder, own in zip(run.by_target, estimates, strict=True)
        for bag in set(np.flatnonzero(seen_by(folder, records))) - own.keys()
    }
    unanswered = {
        bag for bags, own in zip(labelled, estimates, strict=True) for bag in set(bags) - own.keys()
    }
    with EarlierPhotos(run.photo_index, predictor.card.copy_threshold) as earlier:
        photos = _Photos(models[0], records, earlier.index)
        described = _described(predictor, records, earlier.index, estimates, unanswered)
        findings = [finding for own in described for finding in photos.findings(*own)]
    results = list(map(_judged, models, targets, labelled, estimates))
    findings += chain.from_iterable(map(_suspects, models, results))
    by_name = {model.spec.name: view for model, view in zip(models, targets, strict=True)}
    findings += conflicting_copies(by_name, findings)
    findings.sort(key=lambda own: (KINDS.index(own.kind), -own.score))
    counts = {kind: sum(own.kind == kind for own in findings) for kind in KINDS}
    counts["reused_across_splits"] = sum(own.crosses_splits for own in findings)
    counts |= {"bags": len(records.entries), "judged_in_training": len(seen)}
    if unlearnt := sum(len(own.labelled(*SPLITS)) for own in targets) - sum(map(len, labelled)):
        counts["bags_of_new_classes"] = unlearnt
    _write_table(run, records, findings, len(models) > 1)
    corrections = write_corrections(run, records, targets, findings)
    write_audit_page(
        run, list(zip(models, targets, results, strict=True)), findings, counts, corrections
    )
    storage.write_json(run.file(AUDIT_COUNTS), counts)
    link_audit(run)
    _summarise(run, counts, corrections)
    say_if_grown(records, "audit")
    return counts


def _held_out(now: Mapping[int, int], folder: TargetFolder, model: TargetModel) -> Estimates:
    held_out = load_held_out(folder, "`audit`").tagged
    estimates = model.calibration.estimates(held_out.scores, held_out.error_cues).numpy()
    return {now[bag]: own for bag, own in zip(held_out.bags, estimates, strict=True) if bag in now}


def _judged(
    model: TargetModel, records: Records, bags: np.ndarray, estimates: Estimates
) -> Results:
    bags = bags[np.isin(bags, list(estimates))]
    present = np.ones((len(bags), len(model.schema.sub_bags)), bool)
    stacked = np.reshape(
        [estimates[bag] for bag in bags], (len(bags), len(model.calibration.prior))
    )
    return judge(model, records, bags, stacked.astype(np.float32), present)


def _described(
    predictor: Predictor,
    records: Records,
    index: PhotoIndex,
    estimates: Sequence[Estimates],
    unanswered: Container[int],
) -> Iterator[tuple[int, Bag, Described]]:
    """Every bag with photos. The model answers only those that `train` kept too little of, and
    its answers fill in `estimates`."""
    card, unknown = predictor.card, []
    known = progress(range(len(records.entries)), "Auditing", len(records.entries), "cases")
    for position in known:
        is_held_out = position not in unanswered and any(position in own for own in estimates)
        bag = records.read(position) if is_held_out else None
        if bag and (described := index.stored(bag)):
            yield position, bag, described
        elif not bag or bag.photos:
            unknown.append(position)
    answered = answers(predictor, (read_stored_case(records, at, card) for at in unknown))
    shown = progress(answered, "Answering the other cases", len(unknown), "cases")
    for position, (bag, answer) in zip(unknown, shown, strict=True):
        for target, own in zip(card.targets, estimates, strict=True):
            if not is_blank(bag):
                own.setdefault(position, estimates_in(answer, target))
        if card.gives_fingerprints and bag.photos:
            yield position, bag, descriptors_in(answer)
            if not index.stored(bag):
                index.add(bag, descriptors_in(answer))


class _Photos:
    def __init__(self, model: TargetModel, records: Records, index: PhotoIndex) -> None:
        self._familiarity, self._copy_bar, self._index = model.familiarity, model.copy_bar, index
        self._splits = {entry.id: entry.split for entry in records.entries}
        self._pairs: set[frozenset] = set()

    def findings(self, position: int, bag: Bag, described: Described) -> Iterator[Finding]:
        """A pair of photos is given once, whichever of the two finds the other."""
        assert self._familiarity and self._copy_bar
        for reuse in self._index.reuses(bag, described, self._copy_bar):
            name = bag.photos[reuse.position].name
            pair = frozenset([(bag.id, name), (reuse.case, reuse.photo)])
            # In records of another stored size, a photo is an edited copy of itself.
            if len(pair) == 2 and pair not in self._pairs:
                self._pairs.add(pair)
                # A case that other records lack was one of the run's training cases.
                crosses = self._splits[bag.id] != self._splits.get(reuse.case, "train")
                yield Finding(
                    REUSED_PHOTO, position, reuse.likeness, name, reuse.case, reuse.photo, crosses
                )
        for photo, oddness in zip(bag.photos, described.oddness, strict=False):
            if (excess := self._familiarity.excess(oddness)) > 1:
                yield Finding(ODD_PHOTO, position, excess, photo.name)


def _suspects(model: TargetModel, results: Results) -> Iterator[Finding]:
    suspicion = model.task.suspicion(results)
    for row in np.flatnonzero(~right_bags(model, results) & (suspicion >= _LEAST_SUSPICION)):
        bag, score = int(results.bags[row]), float(suspicion[row])
        yield Finding(SUSPECT_LABEL, bag, score, row=int(row), target=model.spec.name)


def _write_table(
    run: RunFolder, records: Records, findings: list[Finding], with_target: bool
) -> None:
    with table_rows(run.file(_TABLE_FILE), [*_HEADER, *["target"] * with_target]) as write:
        for own in findings:
            case = records.entries[own.bag].id
            cells = [own.kind, case, own.other_case, own.photo, Rounded(own.score, 6)]
            write([*cells, *[own.target] * with_target])


def _summarise(run: RunFolder, counts: dict[str, int], corrections: Corrections | None) -> None:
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
    if count := counts.get("bags_of_new_classes"):
        _log.warning(
            "%d cases have a class that the model has not learnt, so their labels are not judged.",
            count,
        )
    _log.info("Wrote %s and %s", run.file(_TABLE_FILE), run.file(AUDIT_PAGE))
    if corrections:
        _log.info(
            "To correct a case, type its answer into %s. A blank changes nothing. Then run:\n%s",
            corrections.path,
            corrections.command,
        )
