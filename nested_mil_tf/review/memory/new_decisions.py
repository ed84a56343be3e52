"""Turns the decisions that records lack into tables like the one that the review page saves."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from sqlite3 import Row
from typing import Any, NamedTuple

from nested_mil_tf.review.memory.answers import Questionnaire
from nested_mil_tf.review.memory.database import Database, decoded
from nested_mil_tf.review.memory.history import time_text
from nested_mil_tf.tasks import TASKS
from tf_records import reviews
from tf_records.bag import Bag, Photo
from tf_records.errors import InputError, listing
from tf_records.records import Records
from tf_records.sources import SourceOptions
from tf_records.sources.additions import read_addition
from tf_records.tables.memory_table import MemoryTable, Upload
from tf_records.writing.merging import is_another_case

_log = logging.getLogger(__name__)

# A table holds its photos, so many decisions make several tables.
_MOST_BYTES_A_TABLE = 2**29


class _NewDecision(NamedTuple):
    """A case's latest decision, which the records don't have."""

    case_id: str
    decision: Row
    appended_before: Row | None
    """The latest of the case's decisions that they do have."""


class _DecidedCase(NamedTuple):
    """A case's cells by column, and its photos."""

    cells: Mapping[str, Any]
    photos: Sequence[Photo]


def tables_of_new_decisions(
    database: Database, records: Records, name: str, overwrite: bool
) -> Iterator[MemoryTable]:
    """Yields tables to append one after another, the oldest decisions first. `name` names them.

    A case whose id the records give to other photos is left out, unless `overwrite` allows it.
    Refusing it would hold up every other decision.
    """
    other_cases = []

    def cases() -> Iterator[_DecidedCase]:
        for new in _new_decisions(database, records):
            with database.transaction(writes=False):
                case = _decided_case(database, new)
            if overwrite or not _has_id_of_another(records, new.case_id, case.photos):
                yield case
            else:
                other_cases.append(new.case_id)

    # Models of other targets or columns have other headers.
    for _, alike in groupby(cases(), key=lambda case: tuple(case.cells)):
        for batch in _in_batches(alike):
            yield _table(name, _readable(name, batch, records))
    if other_cases:
        _log.warning(
            "%d decisions are left out, since the records have wholly other photos under their "
            "ids: %s. To replace those cases, give --overwrite.",
            len(other_cases),
            listing(other_cases),
        )


def _new_decisions(database: Database, records: Records) -> list[_NewDecision]:
    """Returns each case's latest decision, unless the records have it or it changes nothing."""
    with database.transaction(writes=False):
        rows = database.execute(
            "SELECT decisions.*, bag_id, questionnaire FROM decisions JOIN queue USING (answer) "
            "ORDER BY number"
        ).fetchall()
    appended_ids = {
        entry.metadata.get(reviews.DECISION_ID) for index in records.indexes for entry in index
    }
    latest = {}
    appended = {}
    for row in rows:
        case_id = decoded(row["bag_id"])
        latest[case_id] = row
        if row["id"] in appended_ids:
            appended[case_id] = row
    new = [
        _NewDecision(case_id, row, appended.get(case_id))
        for case_id, row in latest.items()
        if row["id"] not in appended_ids and (row["verdict"] != "withdrawn" or case_id in appended)
    ]
    _warn_of_superseded(rows, new, appended)
    return sorted(new, key=lambda one: (one.decision["questionnaire"], one.decision["number"]))


def _warn_of_superseded(
    decisions: Sequence[Row], new: Sequence[_NewDecision], appended: Mapping[str, Row]
) -> None:
    """Names the ids that were decided with other photos or columns too, since the last append."""
    answer_by_id = {one.case_id: one.decision["answer"] for one in new}
    superseded = {}
    for decision in decisions:
        case_id = decoded(decision["bag_id"])
        is_new = case_id not in appended or decision["number"] > appended[case_id]["number"]
        if is_new and decision["answer"] != answer_by_id.get(case_id, decision["answer"]):
            superseded[case_id] = True
    if superseded:
        _log.warning(
            "These ids were decided more than once, with different photos or columns, and only the "
            "latest decision is taken: %s. Give different cases different ids.",
            listing(superseded),
        )


def _decided_case(database: Database, new: _NewDecision) -> _DecidedCase:
    decision = new.decision
    query = "SELECT saved_cells FROM cards WHERE answer = ?"
    cells = json.loads(database.value(query, [decision["answer"]]))
    cells |= {
        "bag_id": new.case_id,
        reviews.VERDICT: decision["verdict"],
        reviews.DECIDED_BY: decision["reviewer"],
        reviews.DECIDED_AT: time_text(decision["time"]),
        reviews.DECISION_ID: decision["id"],
    }
    earlier = _answers_by_prefix(database, new.appended_before) if new.appended_before else {}
    questions = Questionnaire.read(database, decision["questionnaire"]).questions
    for question, answer in zip(questions, json.loads(decision["answers"]), strict=True):
        stands = answer and decision["verdict"] == "answered"
        cells[question.prefix + reviews.TAKEN_BACK] = (
            None if stands else earlier.get(question.prefix)
        )
        task = TASKS[question.task](question.classes)
        cells[question.decision_column] = task.as_cell(answer) if answer else None

    query = "SELECT * FROM kept_photos WHERE answer = ? ORDER BY position"
    photos = [
        Photo(decoded(row["view"]), row["prepared"], decoded(row["name"]), origin="")
        for row in database.execute(query, [decision["answer"]])
    ]
    return _DecidedCase(cells, photos)


def _answers_by_prefix(database: Database, decision: Row) -> dict[str, str]:
    """Returns a decision's answers, by the prefix of each target's columns."""
    questions = Questionnaire.read(database, decision["questionnaire"]).questions
    prefixes = [question.prefix for question in questions]
    return dict(zip(prefixes, json.loads(decision["answers"]), strict=True))


def _has_id_of_another(records: Records, case_id: str, photos: Sequence[Photo]) -> bool:
    """Whether the records have a case of this id with wholly other photos."""
    if case_id not in records.positions:
        return False
    stored = records.read(records.positions[case_id])
    return is_another_case(stored, Bag(case_id, photos=tuple(photos)), records.cases_per_photo)


def _in_batches(cases: Iterator[_DecidedCase]) -> Iterator[list[_DecidedCase]]:
    """Yields the cases in lists whose photos fit in memory."""
    batch = []
    byte_count = 0
    for case in cases:
        batch.append(case)
        byte_count += sum(len(photo.content) for photo in case.photos)
        if byte_count >= _MOST_BYTES_A_TABLE:
            yield batch
            batch, byte_count = [], 0
    if batch:
        yield batch


def _table(name: str, cases: Sequence[_DecidedCase]) -> MemoryTable:
    """Returns a manifest of cases with the same columns: a row a photo, or one if it has none."""
    rows: list[list[Any]] = []
    for case in cases:
        cells = list(case.cells.values())
        rows += [
            [photo.sub_bag, Upload(photo.name, photo.content), *cells] for photo in case.photos
        ]
        if not case.photos:
            rows.append(["", "", *cells])
    return MemoryTable(name, ["sub_bag", "path", *cases[0].cells], rows)


def _readable(name: str, cases: Sequence[_DecidedCase], records: Records) -> list[_DecidedCase]:
    """Returns the cases without any cell that the records would refuse, and warns of each.

    Nobody can correct a cell in a memory, so a refusal would hold up all decisions for good.
    """
    refusal = _refusal(name, cases, records)
    if refusal is None:
        return list(cases)
    if len(cases) > 1:
        middle = len(cases) // 2
        return _readable(name, cases[:middle], records) + _readable(name, cases[middle:], records)
    (case,) = cases
    schema = records.schema
    for column in filter(None, (schema.dates, *schema.columns)):
        if column.name not in case.cells:
            continue
        without_cell = case._replace(cells={**case.cells, column.name: ""})
        if _refusal(name, [without_cell], records) is None:
            _log.warning(
                "Case %r is stored without its %r, which can't be read: %r. To give it, append a "
                "table of the id and that column.",
                case.cells["bag_id"],
                column.name,
                case.cells[column.name],
            )
            return [without_cell]
    raise refusal


def _refusal(name: str, cases: Sequence[_DecidedCase], records: Records) -> InputError | None:
    """Returns what an append would find wrong with the cases' cells, if anything."""
    try:
        read_addition(_table(name, cases), SourceOptions(), records)
    except InputError as error:
        return error
    return None
