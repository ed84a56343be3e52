"""The rows of predictions.csv as plain values, whatever they are then written to."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from typing import Any, NamedTuple

import numpy as np

from nested_mil_tf.inference.answer_kinds import Answer
from nested_mil_tf.inference.interface import OK, Interface, Served
from nested_mil_tf.prediction.answers import answers, is_answered
from nested_mil_tf.prediction.earlier_photos import EarlierPhotos
from nested_mil_tf.prediction.evidence import Evidence, evidence, oddities
from nested_mil_tf.prediction.prediction_files import first_columns
from nested_mil_tf.review.base import Signs
from nested_mil_tf.review.photo_index import Reuse
from nested_mil_tf.review.reasons import (
    SEPARATOR,
    LowConfidence,
    NoAnswer,
    PhotosRejected,
    ReusedPhoto,
    in_order,
)
from tf_records.bag import Bag
from tf_records.photos.prepared_bags import PreparedBag, Rejection, prepare_bags

_ALL_REJECTED = "all_photos_rejected"

Row = dict[str, Any]
"""By column, in the order of `header`. A blank cell is "", as `review_rank` is until the end."""
Urgency = tuple[float, ...]
"""Higher for a case that is more worth a look."""


class Prediction(NamedTuple):
    bag: Bag
    """With the photos that were usable, as the model saw them."""
    rejections: Sequence[Rejection]
    answer: Answer
    reuses: Sequence[Reuse]
    row: Row
    as_given: Bag
    """With paths in place of photos, where the source has them."""

    def evidence(self, interface: Interface) -> list[Evidence]:
        """For an answer that was explained."""
        bag, answer = self.bag, self.answer
        return [*evidence(bag, answer, interface), *oddities(bag, answer, interface, self.reuses)]

    @property
    def priority(self) -> float:
        """An export before version 3 gives none."""
        return float(self.answer.get("review_priority", 1 - self.answer.get("confidence", 0)))

    @property
    def urgency(self) -> Urgency:
        """A suspected fraud, or no answer at all, comes before any doubt."""
        reasons = reasons_in(self.row)
        return (
            ReusedPhoto.reason in reasons,
            NoAnswer.reason in reasons,
            bool(reasons),
            self.priority,
        )


def header(interface: Interface) -> list[str]:
    targets = interface.targets
    return [
        *first_columns(targets),
        *("review_reason", *["review_targets"] * (len(targets) > 1), "review_rank", "spot_check"),
        *("reused_from", "ask_for", "status", "photos_used", "photos_rejected"),
        *(own.prefix + name for own in targets for name in own.kind.further_columns),
    ]


def predictions(
    served: Served,
    bags: Iterable[Bag],
    explain: bool,
    earlier: EarlierPhotos,
    spot_share: float,
    are_prepared: bool = False,
) -> Iterator[Prediction]:
    """One for each of a source's bags, in one pass. Their photos join the `earlier` ones."""
    as_given, to_prepare = tee(bags)
    prepared, to_answer = tee(
        (PreparedBag(bag, (), 0) for bag in to_prepare)
        if are_prepared
        else prepare_bags(to_prepare, served.interface.stored_size)
    )
    answered = answers(served, (own.bag for own in to_answer), explain)
    for (bag, answer), given, ready in zip(answered, as_given, prepared, strict=True):
        made = predicted(served.interface, bag, ready.rejections, answer, earlier, spot_share)
        yield made._replace(as_given=given)
        earlier.add(bag, answer, made.reuses)


def predicted(
    interface: Interface,
    bag: Bag,
    rejections: Sequence[Rejection],
    answer: Answer,
    earlier: EarlierPhotos,
    spot_share: float,
) -> Prediction:
    reuses = earlier.reuses(bag, answer)
    row = answer_row(interface, bag, answer, len(rejections), reuses)
    row["spot_check"] = lot(bag) < spot_share
    return Prediction(bag, rejections, answer, reuses, row, as_given=bag)


def answer_row(
    interface: Interface,
    bag: Bag,
    answer: Answer,
    rejected_before: int,
    reuses: Sequence[Reuse] = (),
) -> Row:
    """`rejected_before` counts the photos that never reached the model."""
    used = int(answer["photos_used"])
    rejected = rejected_before + len(bag.instance_sub_bags) - used
    signs = Signs(used=used, rejected=rejected, reused=len(reuses))
    found_here = [own.reason for own in (PhotosRejected(), ReusedPhoto()) if own.flags(signs)]
    reasons = in_order([*filter(None, _reasons_given(answer).split(SEPARATOR)), *found_here])
    row: Row = dict.fromkeys(header(interface), "")
    if is_answered(answer):
        for target in interface.targets:
            cells = target.kind.cells(target.own(answer))
            row |= {target.prefix + name: cell for name, cell in cells.items()}
    status = answer["status"].decode()
    # The model can't know of photos that never reached it, and an earlier export says "ok"
    # whenever the columns answered.
    if rejected and not used and (rejected_before or status == OK):
        status = _ALL_REJECTED
    if "review_targets" in row:
        every = SEPARATOR.join(own.name for own in interface.targets)
        row["review_targets"] = every if found_here else answer["review_targets"].decode()
    return row | {
        "bag_id": bag.id,
        "review": bool(reasons),
        "status": status,
        "photos_used": used,
        "photos_rejected": rejected,
        "review_reason": SEPARATOR.join(reasons),
        "reused_from": reuses[0].case if reuses else "",
        "ask_for": "" if reuses else answer.get("ask_for", b"").decode(),
    }


def lot(bag: Bag) -> float:
    """From 0 to 1, by the case's id alone; or without an id, by its content."""
    content = bag.id or ([photo.content for photo in bag.photos], dict(bag.columns))
    return int.from_bytes(hashlib.sha256(f"spot:{content!a}".encode()).digest()[:6]) / 2**48


def ranks(urgencies: Sequence[Urgency]) -> list[int]:
    """1 for the most urgent. Of equals, the earlier comes first."""
    order = np.lexsort(-np.array(urgencies).T[::-1]) if urgencies else np.zeros(0, int)
    return (np.argsort(order) + 1).tolist()


def reasons_in(row: Row) -> list[str]:
    return row["review_reason"].split(SEPARATOR) if row["review_reason"] else []


def has_answer(row: Row) -> bool:
    """Whether the model answered. Columns can, whatever `status` says of the photos."""
    return NoAnswer.reason not in reasons_in(row)


def _reasons_given(answer: Answer) -> str:
    if "review_reason" in answer:
        return answer["review_reason"].decode()
    # A version 1 export has one flag for an unsure answer and for unfamiliar views.
    if not is_answered(answer):
        return NoAnswer.reason
    return LowConfidence.reason if answer["review"] else ""
