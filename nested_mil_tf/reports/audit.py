"""`audit`: likely wrong labels, reused photos and odd photos, in every split."""

import logging
from collections.abc import Iterator

import numpy as np

from nested_mil_tf.checks.photo_index import Described, PhotoIndex
from nested_mil_tf.model.held_out import load_held_out
from nested_mil_tf.model.model import Model
from nested_mil_tf.model.model_files import load_model
from nested_mil_tf.model.predictor import Predictor
from nested_mil_tf.prediction.answers import answers, described_in
from nested_mil_tf.prediction.earlier_photos import EarlierPhotos
from nested_mil_tf.reports.findings import (
    KINDS,
    ODD_PHOTO,
    REUSED_PHOTO,
    SUSPECT_LABEL,
    Finding,
)
from nested_mil_tf.reports.pages import AUDIT_COUNTS, AUDIT_PAGE, link_audit, write_audit_page
from nested_mil_tf.reports.results import judge, right_bags
from nested_mil_tf.reports.stored_cases import case_of, check_records, is_blank, judged_bags
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.seen_cases import same_cases, seen_by
from nested_mil_tf.tasks.base import Results
from tf_records import storage
from tf_records.bag import SPLITS, Bag
from tf_records.progress import progress
from tf_records.records import Records
from tf_records.spreadsheet import Rounded, table_rows

_log = logging.getLogger(__name__)
_TABLE_FILE = "audit.csv"
_HEADER = ("kind", "bag_id", "other_bag_id", "path", "score")
_LEAST_SUSPICION = 0.9


def audit_run(run: RunFolder, records: Records) -> dict[str, int]:
    model = load_model(run)
    held_out, predictor = load_held_out(run, "`audit`")[0], Predictor(model)
    check_records(predictor.interface, records)
    labelled = judged_bags(model.task, records, records.labelled(*SPLITS))
    of_held_out = model.calibration.estimates(held_out.scores, held_out.error_cues).numpy()
    now = same_cases(run, records)
    estimates = {
        now[bag]: own for bag, own in zip(held_out.bags, of_held_out, strict=True) if bag in now
    }
    seen = len(set(np.flatnonzero(seen_by(run, records))) - estimates.keys())
    with EarlierPhotos(run, predictor.interface) as earlier:
        index = earlier.index
        photos = _Photos(model, records, index)
        findings = [
            finding
            for position, bag, described in _described(predictor, records, index, estimates)
            for finding in photos.findings(position, bag, described)
        ]
    unlearnt = len(records.labelled(*SPLITS)) - len(labelled)
    labelled = labelled[np.isin(labelled, list(estimates))]
    present = np.ones((len(labelled), len(model.data.sub_bags)), bool)
    results = judge(model, records, labelled, np.stack([estimates[b] for b in labelled]), present)
    findings += _suspects(model, results)
    findings.sort(key=lambda own: (KINDS.index(own.kind), -own.score))
    counts = {kind: sum(own.kind == kind for own in findings) for kind in KINDS}
    counts["reused_across_splits"] = sum(own.crosses_splits for own in findings)
    counts |= {"bags": len(records.entries), "judged_in_training": seen}
    if unlearnt:
        counts["bags_of_new_classes"] = unlearnt
    _write_table(run, records, findings)
    write_audit_page(run, model, records, results, findings, counts)
    storage.write_json(run.file(AUDIT_COUNTS), counts)
    link_audit(run)
    _summarise(run, counts)
    return counts


def _described(
    predictor: Predictor, records: Records, index: PhotoIndex, estimates: dict[int, np.ndarray]
) -> Iterator[tuple[int, Bag, Described]]:
    """Every bag with photos. The model answers only those that `train` kept too little of, and
    its answers fill in `estimates`."""
    interface, unknown = predictor.interface, []
    known = progress(range(len(records.entries)), "Auditing", len(records.entries), "cases")
    for position in known:
        bag = records.read(position) if position in estimates else None
        if bag and (described := index.stored(bag)):
            yield position, bag, described
        elif not bag or bag.photos:
            unknown.append(position)
    answered = answers(predictor, (case_of(records, at, interface) for at in unknown), False)
    shown = progress(answered, "Answering the other cases", len(unknown), "cases")
    for position, (bag, answer) in zip(unknown, shown, strict=True):
        if not is_blank(bag):
            estimates.setdefault(position, interface.targets[0].kind.estimates_in(answer))
        if interface.describes_photos and bag.photos:
            yield position, bag, described_in(answer)
            if not index.stored(bag):
                index.add(bag, described_in(answer))


class _Photos:
    def __init__(self, model: Model, records: Records, index: PhotoIndex) -> None:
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


def _suspects(model: Model, results: Results) -> Iterator[Finding]:
    suspicion = model.task.suspicion(results)
    for row in np.flatnonzero(~right_bags(model, results) & (suspicion >= _LEAST_SUSPICION)):
        yield Finding(SUSPECT_LABEL, int(results.bags[row]), float(suspicion[row]), row=int(row))


def _write_table(run: RunFolder, records: Records, findings: list[Finding]) -> None:
    with table_rows(run.file(_TABLE_FILE), _HEADER) as write:
        for own in findings:
            case = records.entries[own.bag].id
            write([own.kind, case, own.other_case, own.photo, Rounded(own.score, 6)])


def _summarise(run: RunFolder, counts: dict[str, int]) -> None:
    _log.info(
        "Of %d cases: %d suspect labels, %d odd photos, and %d reused photos, %d across splits.",
        *(counts[name] for name in ("bags", SUSPECT_LABEL, ODD_PHOTO, REUSED_PHOTO)),
        counts["reused_across_splits"],
    )
    if counts["judged_in_training"]:
        _log.warning(
            "%d training cases have no held-out prediction, so a wrong label that the model "
            "learnt by heart is missed. A run with a frozen backbone holds every case out, "
            "until its photos or columns change.",
            counts["judged_in_training"],
        )
    if count := counts.get("bags_of_new_classes"):
        _log.warning(
            "%d cases have a class that the model has not learnt, so their labels are not judged.",
            count,
        )
    _log.info("Wrote %s and %s", run.file(_TABLE_FILE), run.file(AUDIT_PAGE))
