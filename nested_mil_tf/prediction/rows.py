"""The rows of predictions.csv as plain values, whatever they are then written to."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from nested_mil_tf.checks.base import Signs
from nested_mil_tf.checks.photo_index import PhotoIndex, Reuse
from nested_mil_tf.checks.reasons import (
    SEPARATOR,
    LowConfidence,
    NoAnswer,
    PhotosRejected,
    ReusedPhoto,
    in_order,
)
from nested_mil_tf.model.interface import Interface
from nested_mil_tf.model.requests import OK
from nested_mil_tf.prediction.answers import Served, answers, described_in
from nested_mil_tf.prediction.evidence import Evidence, evidence, oddities
from nested_mil_tf.prediction.prediction_files import first_columns
from nested_mil_tf.tasks.base import Answer, Task
from tf_records.bag import Bag
from tf_records.preparation import Rejection, prepare_bags

_ALL_REJECTED = "all_photos_rejected"

Row = dict[str, Any]
"""By column, in the order of `header`. `review` is a bool, and a blank cell is ""."""


class Prediction(NamedTuple):
    bag: Bag
    """With the photos that were usable, as the model saw them."""
    rejections: Sequence[Rejection]
    answer: Answer
    reuses: Sequence[Reuse]
    row: Row

    def evidence(self, interface: Interface) -> list[Evidence]:
        """For an answer that was explained."""
        bag, answer = self.bag, self.answer
        return [*evidence(bag, answer, interface), *oddities(bag, answer, interface, self.reuses)]


def header(task: Task) -> list[str]:
    return [
        *first_columns(task),
        *("review_reason", "reused_from", "ask_for", "status", "photos_used", "photos_rejected"),
        *task.probability_columns,
    ]


def predictions(
    served: Served, bags: Iterable[Bag], explain: bool, earlier: PhotoIndex
) -> Iterator[Prediction]:
    """One for each of a source's bags, in their order. Their photos join the `earlier` ones."""
    waiting = deque[Sequence[Rejection]]()

    def usable() -> Iterator[Bag]:
        for prepared in prepare_bags(bags, served.interface.stored_size):
            waiting.append(prepared.rejections)
            yield prepared.bag

    for bag, answer in answers(served, usable(), explain):
        prediction = predicted(served.interface, bag, waiting.popleft(), answer, earlier)
        if served.interface.describes_photos:
            earlier.add(bag, described_in(answer))
        yield prediction


def predicted(
    interface: Interface,
    bag: Bag,
    rejections: Sequence[Rejection],
    answer: Answer,
    earlier: PhotoIndex,
) -> Prediction:
    bar = interface.copy_bar
    reuses = earlier.reuses(bag, described_in(answer), bar) if bar else []
    row = answer_row(interface.answers, bag, answer, len(rejections), reuses)
    return Prediction(bag, rejections, answer, reuses, row)


def answer_row(
    task: Task, bag: Bag, answer: Answer, rejected_before: int, reuses: Sequence[Reuse] = ()
) -> Row:
    """`rejected_before` counts the photos that never reached the model."""
    status, used = answer["status"].decode(), int(answer["photos_used"])
    rejected = rejected_before + len(bag.instance_sub_bags) - used
    signs = Signs(used=used, rejected=rejected, reused=len(reuses))
    found_here = [own.reason for own in (PhotosRejected(), ReusedPhoto()) if own.flags(signs)]
    reasons = in_order([*filter(None, _reasons_given(answer).split(SEPARATOR)), *found_here])
    row: Row = dict.fromkeys(header(task), "")
    if status == OK:
        row |= task.cells(answer)
    return row | {
        "bag_id": bag.id,
        "review": bool(reasons),
        "status": _ALL_REJECTED if status != OK and rejected_before else status,
        "photos_used": used,
        "photos_rejected": rejected,
        "review_reason": SEPARATOR.join(reasons),
        "reused_from": reuses[0].case if reuses else "",
        "ask_for": "" if reuses else answer.get("ask_for", b"").decode(),
    }


def reasons_in(row: Row) -> list[str]:
    return row["review_reason"].split(SEPARATOR) if row["review_reason"] else []


def _reasons_given(answer: Answer) -> str:
    if "review_reason" in answer:
        return answer["review_reason"].decode()
    # A version 1 export has one flag for an unsure answer and for unfamiliar views.
    if answer["status"].decode() != OK:
        return NoAnswer.reason
    return LowConfidence.reason if answer["review"] else ""
