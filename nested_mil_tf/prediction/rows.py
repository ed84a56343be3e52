"""Makes the rows of predictions.csv as plain values, and ranks them for review."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from typing import Any, NamedTuple, Self

import numpy as np

from nested_mil_tf.inference.model_card import ModelCard, target_prefix, without_prefix
from nested_mil_tf.inference.outputs import is_answered, review_reasons, task_of
from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.evidence import Evidence, answer_evidence, review_evidence
from nested_mil_tf.review.reasons import (
    CHECKS,
    SEPARATOR,
    NoAnswer,
    ReusedPhoto,
    Signs,
    in_order,
)
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from nested_mil_tf.review.reuse.photo_search import Reuse
from nested_mil_tf.review.reuse.sought import photo_bytes
from nested_mil_tf.review.similar_cases import SimilarCase
from nested_mil_tf.tasks.base import Answer
from tf_records.bag import Bag
from tf_records.photos.fetched_photos import with_photos_fetched
from tf_records.photos.prepared_bags import PreparedBag, Rejection, prepare_bags
from tf_records.tables.write import Rounded

_ALL_REJECTED_STATUS = "all_photos_rejected"
_LOT_BYTES = 6
_DIGEST_DIGITS = 32

Row = dict[str, Any]
"""By column, in the order of `header`. A blank cell is "", as `review_rank` is until the end."""
Urgency = tuple[float, ...]
"""Higher for a case that is more worth a look."""


class Prediction(NamedTuple):
    """A case, with all that was found out about it."""

    bag: Bag
    """The case as the model saw it, with its usable photos alone."""
    rejections: Sequence[Rejection]
    answer: Answer
    reuses: Sequence[Reuse]
    row: Row
    as_given: Bag
    """The case as the source gave it, which may be with paths in place of photos."""
    similar: Sequence[SimilarCase] = ()
    """The labelled cases most like it. They are looked for only if someone will be shown them."""

    def evidence(self, card: ModelCard) -> list[Evidence]:
        """Returns the evidence for the answer and for its review. It must have been explained."""
        return [
            *answer_evidence(self.bag, self.answer, card),
            *review_evidence(self.bag, self.answer, card, self.reuses),
            *(
                Evidence(other.case, "similar_case", other.answers, effect=other.similarity)
                for other in self.similar
            ),
        ]

    @property
    def needs_person(self) -> bool:
        """Whether it is flagged or a spot check; or with --label_next, whether it was chosen."""
        return bool(self.row.get("label_next", self.row["review"] or self.row["spot_check"]))

    @property
    def priority(self) -> float:
        """Returns how much a review of the answer is worth, by the model's review policy."""
        return float(self.answer["review_priority"])

    @property
    def urgency(self) -> Urgency:
        """Returns the key to rank by: first a reused photo, then no answer, then any other flag.

        Ties are broken by `priority`. A reused photo comes first because it may be fraud.
        """
        reasons = reasons_in(self.row)
        return (
            ReusedPhoto.reason in reasons,
            NoAnswer.reason in reasons,
            bool(reasons),
            self.priority,
        )


def header(card: ModelCard) -> list[str]:
    """Returns the columns of predictions.csv."""
    columns = ["bag_id"]
    for target in card.targets:
        columns += [target_prefix(target) + name for name in task_of(target).answer_columns]
    columns += ["review", "review_reason"]
    if len(card.targets) > 1:
        columns.append("review_targets")
    columns += ["review_rank", "spot_check", "reused_from", "ask_for"]
    columns += ["status", "photos_used", "photos_rejected", "model_id"]
    for target in card.targets:
        columns += [target_prefix(target) + name for name in task_of(target).detail_columns]
    return columns


def number_columns(card: ModelCard) -> set[str]:
    """Returns the columns of the targets' answers that hold numbers."""
    columns = set()
    for target in card.targets:
        columns |= {target_prefix(target) + name for name in task_of(target).number_columns}
    return columns


def predictions(
    served: Served,
    bags: Iterable[Bag],
    earlier: EarlierPhotos,
    *,
    explain: bool = False,
    spot_share: float = 0.0,
    are_prepared: bool = False,
) -> Iterator[Prediction]:
    """Yields a prediction for each of a source's cases, in one pass.

    Args:
        earlier: the photos to find reuse in. Each case's photos then join them.
        spot_share: the share of all cases that are drawn as spot checks.
        are_prepared: whether the photos are as records store them, and need no preparation.
    """
    # The model reads a batch ahead, so `tee` keeps a case's earlier forms until it is answered.
    as_given, to_prepare = tee(with_photos_fetched(bags))
    prepared, to_answer = tee(prepared_cases(to_prepare, served, are_prepared))
    detail = Detail.REGIONS if explain else Detail.ANSWER
    answered = answers(served, (case.bag for case in to_answer), detail)
    with_reuses = earlier.with_reuses(answered)
    for (answer, reuses), given, case in zip(with_reuses, as_given, prepared, strict=True):
        prediction = prediction_for(case, answer, reuses, served.card, spot_share)
        yield prediction._replace(as_given=given)


def prepared_cases(
    bags: Iterable[Bag], served: Served, are_prepared: bool
) -> Iterator[PreparedBag]:
    """Yields the cases with their photos checked and reduced, unless records have done that."""
    if are_prepared:
        return (PreparedBag(bag, (), 0) for bag in bags)
    return prepare_bags(bags, served.card.stored_size)


def prediction_for(
    case: PreparedBag, answer: Answer, reuses: Sequence[Reuse], card: ModelCard, spot_share: float
) -> Prediction:
    """Makes the row of an answered case, whose reused photos have been looked for."""
    row = answer_row(card, case.bag, answer, len(case.rejections), reuses)
    row["spot_check"] = lot(case.bag) < spot_share
    return Prediction(case.bag, case.rejections, answer, reuses, row, as_given=case.bag)


def answer_row(
    card: ModelCard,
    bag: Bag,
    answer: Answer,
    rejected_before: int = 0,
    reuses: Sequence[Reuse] = (),
) -> Row:
    """Returns a case's row, with the reasons for review that the model can't know of.

    `rejected_before` counts the photos that preparation left out, which never reached the model.
    """
    used = int(answer["photos_used"])
    rejected = rejected_before + len(bag.instance_sub_bags) - used
    signs = Signs(used=used, rejected=rejected, reused=len(reuses))
    python_reasons = [
        reason for reason, check in CHECKS.items() if check.runs_in_python and check().flags(signs)
    ]
    reasons = in_order([*review_reasons(answer), *python_reasons])

    row: Row = dict.fromkeys(header(card), "")
    if is_answered(answer):
        for target in card.targets:
            cells = task_of(target).cells(without_prefix(answer, target))
            row |= {target_prefix(target) + name: cell for name, cell in cells.items()}
    if len(card.targets) > 1:
        every_target = SEPARATOR.join(card.target_names)
        # A reason that Python found is about the photos, so it flags every target.
        row["review_targets"] = (
            every_target if python_reasons else answer["review_targets"].decode()
        )
    lost_every_photo = rejected_before > 0 and used == 0
    return row | {
        "bag_id": bag.id,
        "review": bool(reasons),
        "status": _ALL_REJECTED_STATUS if lost_every_photo else answer["status"].decode(),
        "photos_used": used,
        "photos_rejected": rejected,
        "model_id": card.model_id,
        "review_reason": SEPARATOR.join(reasons),
        "reused_from": reuses[0].case if reuses else "",
        "ask_for": "" if reuses else answer["ask_for"].decode(),
    }


def lot(bag: Bag) -> float:
    """Returns the case's lottery number, from 0 to 1. The lowest are drawn as spot checks.

    It is a hash of the case's id or, without an id, of its content. So it is as good as random, and
    yet the same on every call.
    """
    identity = bag.id or ([photo.content for photo in bag.photos], dict(bag.columns))
    digest = hashlib.sha256(f"spot:{identity!a}".encode()).digest()
    return int.from_bytes(digest[:_LOT_BYTES]) / 256**_LOT_BYTES


def content_digest(bag: Bag) -> str:
    """Returns a hash of a prepared case's instances and columns, by which a retry is known.

    File names and the order of photos are left out, since clients make those up afresh.
    """
    instances = [(photo.sub_bag, photo_bytes(photo)) for photo in bag.photos]
    instances += [(part.sub_bag, part.values.tobytes()) for part in bag.vectors]
    digests = [(view, hashlib.sha256(content).digest()) for view, content in instances]
    described = ascii([sorted(digests), sorted(bag.columns.items())])
    return hashlib.sha256(described.encode()).hexdigest()[:_DIGEST_DIGITS]


def reasons_in(row: Row) -> list[str]:
    """Returns the row's reasons for review."""
    return row["review_reason"].split(SEPARATOR) if row["review_reason"] else []


def has_answer(row: Row) -> bool:
    """Whether the model answered. It may have, from the columns, though `status` is not "ok"."""
    return NoAnswer.reason not in reasons_in(row)


def ranks(urgencies: Sequence[Urgency]) -> list[int]:
    """Returns each case's rank, which is 1 for the most urgent. Of equals, the earlier is first."""
    if not urgencies:
        return []
    # lexsort sorts upwards, and by its last key first.
    order = np.lexsort(-np.array(urgencies).T[::-1])
    return (np.argsort(order) + 1).tolist()


class RankedRows:
    """Takes all the predictions of a source, and then gives their rows with `review_rank`.

    Use it as a context manager. The rows wait in a temporary file, and only each case's urgency
    stays in memory.
    """

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile("w+")
        self._urgencies: list[Urgency] = []
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def add(self, prediction: Prediction) -> None:
        """Stores the case's row, as a line of JSON."""
        self._urgencies.append(prediction.urgency)
        stored = {name: _cell_to_json(cell) for name, cell in prediction.row.items()}
        self._file.write(json.dumps(stored) + "\n")

    def __iter__(self) -> Iterator[Row]:
        """Yields the rows in the order in which they were added."""
        self._file.seek(0)
        for line, rank in zip(self._file, ranks(self._urgencies), strict=True):
            row = {name: _cell_from_json(stored) for name, stored in json.loads(line).items()}
            row["review_rank"] = rank
            yield row


def _cell_to_json(cell: Any) -> Any:
    """Returns a cell as JSON can hold it. As a number, a `Rounded` would lose its last zeros."""
    return {"rounded": str(cell)} if isinstance(cell, Rounded) else cell


def _cell_from_json(stored: Any) -> Any:
    """Returns the cell that `_cell_to_json` was given."""
    if not isinstance(stored, dict):
        return stored
    _, _, decimals = stored["rounded"].partition(".")
    return Rounded(float(stored["rounded"]), places=len(decimals))
