"""`predict`: a row of answers for each bag of a source."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from nested_mil_tf.checks.photo_index import PhotoIndex
from nested_mil_tf.checks.reasons import CHECKS
from nested_mil_tf.model.interface import Interface
from nested_mil_tf.model.requests import OK
from nested_mil_tf.prediction.answers import Served, check_fits
from nested_mil_tf.prediction.evidence_table import evidence_rows
from nested_mil_tf.prediction.prediction_files import EVIDENCE_HEADER, PredictionFiles
from nested_mil_tf.prediction.rows import Prediction, header, predictions, reasons_in
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.training.machine import device_line
from tf_records import storage
from tf_records.bag import Bag, Source
from tf_records.errors import InputError
from tf_records.left_out import account, all_left_out, write_left_out
from tf_records.preparation import Rejection, check_size
from tf_records.progress import progress
from tf_records.spreadsheet import table_rows, write_rejections

_log = logging.getLogger(__name__)

OnFlagged = Callable[[Bag, Prediction, PhotoIndex], None]
"""Takes a bag as its source gave it, its prediction, and the photos of the cases before it."""


def write_predictions(
    served: Served,
    source: Source,
    files: PredictionFiles,
    run: RunFolder | None,
    on_flagged: OnFlagged | None = None,
) -> None:
    """Reused photos are looked for in the source itself, and among the `run`'s training photos."""
    interface, task = served.interface, served.interface.answers
    total = check_source(source, interface)
    _log.info("%s", device_line())
    rejections, tally = list[Rejection](), Counter[str]()
    with ExitStack() as open_files:
        earlier = open_files.enter_context(earlier_photos(run, interface))
        write = open_files.enter_context(table_rows(files.out, header(task)))
        if files.explain:
            files.remove_earlier_evidence()
            write_evidence = open_files.enter_context(table_rows(files.evidence, EVIDENCE_HEADER))
        made = progress(
            predictions(served, source.bags, files.explain, earlier), "Predicting", total, "cases"
        )
        for number, (prediction, as_given) in enumerate(zip(made, source.bags, strict=True), 1):
            bag, rejected, _, _, row = prediction
            if on_flagged and row["review"]:
                on_flagged(as_given, prediction, earlier)
            rejections += rejected
            write(list((row | {"review": str(row["review"]).lower()}).values()))
            tally.update(review=int(row["review"]), unanswered=int(row["status"] != OK))
            tally.update(reasons_in(row))
            untagged = [p for p in bag.photos if p.sub_bag not in interface.sub_bags]
            tally.update(photo=len(bag.photos), tagged=len(untagged) * interface.tags_photos)
            if files.explain:
                found = prediction.evidence(interface)
                for cells in evidence_rows(bag, found, files.pictures, number):
                    write_evidence(cells)
    _log.info("Wrote %s: %d bags, %d of them for review.", files.out, total, tally["review"])
    if reasons := [f"{reason} {tally[reason]:,}" for reason in CHECKS if tally[reason]]:
        _log.info("The reasons: %s.", ", ".join(reasons))
    if files.explain:
        _log.info("The evidence is in %s.", files.evidence)
    else:
        files.remove_earlier_evidence()
    _report_left_out(source, rejections, {"case": total, "photo": tally["photo"]}, files)
    if tally["tagged"]:
        accuracy = interface.tagging_accuracy
        record = f" It was right on {accuracy:.0%} of held-out photos." if accuracy else ""
        _log.info("The model gave a view to %d photos that had none.%s", tally["tagged"], record)
    if tally["unanswered"]:
        _log.warning("Bags without an answer: %d. The status column says why.", tally["unanswered"])


def earlier_photos(run: RunFolder | None, interface: Interface) -> PhotoIndex:
    if run and interface.describes_photos:
        if PhotoIndex.exists(run.photo_index):
            return PhotoIndex(run.photo_index)
        _log.warning("%s is missing, so reuse of a training photo is not found.", run.photo_index)
    return PhotoIndex()


def check_source(source: Source, interface: Interface) -> int:
    """Counts the bags, and finds what would stop the job before any of it is done."""
    interface.instances.check_features(source.feature_names, source.name)
    total, has_proposals = 0, False
    for bag in source.bags:
        check_size(bag)
        check_fits(bag, interface)
        has_proposals |= any(photo.proposals is not None for photo in bag.photos)
        total += 1
    if interface.takes_proposals and not has_proposals:
        raise InputError("This model was trained on region proposals. Give them with --proposals.")
    return total


def _report_left_out(
    source: Source, rejections: Sequence[Rejection], used: dict[str, int], files: PredictionFiles
) -> None:
    if rejections or storage.exists(files.rejections):
        write_rejections(files.rejections, rejections)
    if rejections:
        first = rejections[0]
        _log.warning(
            "Photos that could not be used: %d. The first is %s: %r: %s. %s lists them all.",
            *(len(rejections), first.origin, first.path, first.reason, files.rejections),
        )
    storage.remove(files.left_out)
    if source.left_out:
        items = all_left_out(source, rejections)
        write_left_out(files.left_out, items)
        _log.info("%s", account(used, "used", items, files.left_out))
