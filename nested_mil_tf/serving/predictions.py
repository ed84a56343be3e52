"""`predict`: a row of answers for each bag of a source."""

import logging
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from nested_mil_tf.serving.answers import Served, answers, check_fits
from nested_mil_tf.serving.evidence import evidence
from nested_mil_tf.serving.evidence_table import evidence_rows
from nested_mil_tf.serving.interface import Interface
from nested_mil_tf.serving.prediction_files import EVIDENCE_HEADER, PredictionFiles, first_columns
from nested_mil_tf.serving.requests import OK
from nested_mil_tf.tasks.base import Answer, Task
from tf_records import storage
from tf_records.bag import Bag, Source
from tf_records.errors import InputError
from tf_records.left_out import account, all_left_out, write_left_out
from tf_records.preparation import Rejection, check_size, prepare_bags
from tf_records.progress import progress
from tf_records.spreadsheet import table_rows, write_rejections

_log = logging.getLogger(__name__)
_ALL_REJECTED = "all_photos_rejected"


def write_predictions(served: Served, source: Source, files: PredictionFiles) -> None:
    interface, task = served.interface, served.interface.answers
    total = _check_source(source, interface)
    waiting: deque[Sequence[Rejection]] = deque()

    def usable() -> Iterator[Bag]:
        for prepared in prepare_bags(source.bags, interface.stored_size):
            waiting.append(prepared.rejections)
            yield prepared.bag

    rejections, tally = list[Rejection](), Counter[str]()
    with ExitStack() as open_files:
        header = [*first_columns(task), *task.columns[1]]
        write = open_files.enter_context(table_rows(files.out, header))
        if files.explain:
            files.remove_earlier_evidence()
            write_evidence = open_files.enter_context(table_rows(files.evidence, EVIDENCE_HEADER))
        answered = progress(answers(served, usable(), files.explain), "Predicting", total, "cases")
        for number, (bag, answer) in enumerate(answered, 1):
            rejected = waiting.popleft()
            rejections += rejected
            write(_row(task, bag, answer, len(rejected)))
            has_answer = answer["status"].decode() == OK
            tally.update(review=int(answer["review"]), unanswered=int(not has_answer))
            untagged = [p for p in bag.photos if p.sub_bag not in interface.sub_bags]
            tally.update(photo=len(bag.photos), tagged=len(untagged) * interface.tags_photos)
            if files.explain:
                found = list(evidence(bag, answer, interface))
                for row in evidence_rows(bag, found, files.pictures, number):
                    write_evidence(row)
    _log.info("Wrote %s: %d bags, %d of them for review.", files.out, total, tally["review"])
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


def _check_source(source: Source, interface: Interface) -> int:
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


def _row(task: Task, bag: Bag, answer: Answer, rejected: int) -> list[object]:
    status, cells = answer["status"].decode(), task.cells(answer)
    if status != OK:
        status, cells = _ALL_REJECTED if rejected else status, [""] * len(cells)
    shared = [str(answer["review"]).lower(), status, int(answer["photos_used"]), rejected]
    first = len(task.columns[0])
    return [bag.id, *cells[:first], *shared, *cells[first:]]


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
