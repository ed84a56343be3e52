"""Adds a model's answers to the memory, and puts those that need a person in the queue."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from sqlite3 import Row
from typing import Any, NamedTuple

from nested_mil_tf.review.memory.database import Database, encoded
from tf_records import storage


@dataclass(frozen=True)
class Question:
    """One target, as a reviewer answers it."""

    name: str
    """It is "" for a model's only target."""
    task: str
    classes: Sequence[str]
    prefix: str
    """What goes before the names of its columns."""
    decision_column: str


@dataclass(frozen=True)
class Questionnaire:
    """What a reviewer is asked about the cases that one model answered."""

    model_id: str
    questions: Sequence[Question]

    @classmethod
    def read(cls, database: Database, number: int) -> "Questionnaire":
        stored = database.value("SELECT description FROM questionnaires WHERE number = ?", [number])
        return storage.from_json(json.loads(stored), cls, database.path)


class KeptPhoto(NamedTuple):
    """A photo of a case in the queue. Neither of its forms has any metadata."""

    view: str
    name: str
    prepared: bytes
    """As the model saw it, and as records would store it."""
    large: bytes | None
    """For the reviewer's eyes, if the photo was larger than that."""


class ForReview(NamedTuple):
    """All that it takes to review a case, and then to add it to records."""

    card: Mapping[str, Any]
    """What the reviewer's browser gets."""
    saved_cells: Mapping[str, str]
    """Its cells in a table of decisions, by column, apart from the photo and the decision."""
    photos: Sequence[KeptPhoto]
    is_spot_check: bool
    tier: int
    """Cases of a higher tier come first, and within a tier those of a higher `priority`."""
    priority: float


class AnsweredCase(NamedTuple):
    """One answer of a model."""

    id: str
    content: str
    """A digest of the case's photos and columns."""
    cells: Mapping[str, Any]
    """Its cells in the table of predictions."""
    mentioned_ids: Sequence[str]
    """The other cases that it names: those with one of its photos, and any similar ones."""
    for_review: ForReview | None


def add_answers(
    database: Database, questionnaire: Questionnaire, cases: Sequence[AnsweredCase]
) -> None:
    """Stores all the answers or none. One that only repeats its case's latest adds nothing."""
    description = json.dumps(storage.to_json(questionnaire))
    with database.transaction():
        database.execute("INSERT OR IGNORE INTO questionnaires VALUES (NULL, ?)", [description])
        query = "SELECT number FROM questionnaires WHERE description = ?"
        questionnaire_number = database.value(query, [description])
        for case in cases:
            number = _add_answer(database, case)
            if number and case.for_review and _takes_a_place(database, case, case.for_review):
                _add_to_queue(database, number, questionnaire_number, case.for_review)


def _add_answer(database: Database, case: AnsweredCase) -> int | None:
    """Returns the new answer's number, or None if it is a retry."""
    cells = json.dumps(case.cells)
    query = "SELECT content, cells FROM answers WHERE bag_id = ? ORDER BY number DESC LIMIT 1"
    latest = database.execute(query, [encoded(case.id)]).fetchone()
    if latest and tuple(latest) == (case.content, cells):
        return None
    number = database.insert(
        "answers",
        bag_id=encoded(case.id),
        time=time.time(),
        reasons=case.cells["review_reason"],
        content=case.content,
        cells=cells,
    )
    for other_id in set(case.mentioned_ids):
        database.insert("mentions", answer=number, bag_id=encoded(other_id))
    return number


def _takes_a_place(database: Database, case: AnsweredCase, review: ForReview) -> bool:
    """Whether the case is to be queued, and if so, takes its earlier forms out of the queue.

    It is not, if the same photos and columns are decided or with a reviewer. An open case of this
    id stays beside it if the two share no photo, since they may be different cases.
    """
    query = (
        "SELECT queue.*, content FROM queue JOIN answers ON number = answer "
        "WHERE queue.bag_id = ? AND state != 'replaced'"
    )
    earlier_forms = database.execute(query, [encoded(case.id)]).fetchall()
    for earlier in earlier_forms:
        if earlier["content"] == case.content and _is_taken(earlier):
            return False
    for earlier in earlier_forms:
        if not _is_taken(earlier) and _may_be_same(database, earlier["answer"], review.photos):
            statement = "UPDATE queue SET state = 'replaced', holder = NULL WHERE answer = ?"
            database.execute(statement, [earlier["answer"]])
    return True


def _is_taken(queued: Row) -> bool:
    """Whether a case in the queue has ever been decided, or a reviewer has it now."""
    is_held = queued["holder"] is not None and queued["held_until"] > time.time()
    return is_held or queued["decision"] is not None


def _may_be_same(database: Database, answer: int, photos: Sequence[KeptPhoto]) -> bool:
    """Whether a queued case has one of these photos, or has none to tell by."""
    query = "SELECT prepared FROM kept_photos WHERE answer = ?"
    kept = {prepared for (prepared,) in database.execute(query, [answer])}
    return not kept or any(photo.prepared in kept for photo in photos)


def _add_to_queue(database: Database, answer: int, questionnaire: int, review: ForReview) -> None:
    """Queues an answer. A spot check gets no rank, since that would tell how sure the model was."""
    stored = database.execute("SELECT * FROM answers WHERE number = ?", [answer]).fetchone()
    is_ranked = not review.is_spot_check
    database.insert(
        "queue",
        answer=answer,
        bag_id=stored["bag_id"],
        time=stored["time"],
        questionnaire=questionnaire,
        reasons=stored["reasons"] if is_ranked else "",
        is_spot_check=review.is_spot_check,
        tier=review.tier if is_ranked else 0,
        priority=review.priority if is_ranked else 0,
        state="open",
    )
    saved_cells = json.dumps(review.saved_cells)
    database.insert("cards", answer=answer, saved_cells=saved_cells, card=json.dumps(review.card))
    for position, photo in enumerate(review.photos):
        database.insert(
            "kept_photos",
            answer=answer,
            position=position,
            view=encoded(photo.view),
            name=encoded(photo.name),
            prepared=photo.prepared,
            large=photo.large,
        )
