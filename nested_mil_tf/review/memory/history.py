"""Writes the table of every answer and decision in a memory."""

import heapq
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from operator import itemgetter
from typing import Any

from nested_mil_tf.review.memory.answers import Questionnaire
from nested_mil_tf.review.memory.database import Database, decoded, encoded
from tf_records import storage
from tf_records.errors import InputError, listing
from tf_records.tables.write import first_row, table_rows

_FIRST_COLUMNS = ("time", "bag_id", "event", "model_id", "reviewer", "verdict")
_LAST_COLUMN = "note"

_Event = tuple[float, dict[str, Any]]
"""When something happened, and the cells of its row."""


def write_history(database: Database, path: str, ids: Sequence[str] = ()) -> int:
    """Writes a row for each answer and each decision, in order of time, and returns their count.

    With `ids`, it keeps to those cases.
    """
    _check_may_write(path)
    # The rows are copied first, so that no reviewer waits while a large table is written.
    with database.transaction(writes=False):
        _check_are_known(database, ids)
        _copy_events(database, ids)

    def events() -> Iterator[_Event]:
        return heapq.merge(_answers(database), _decisions(database), key=itemgetter(0))

    # Models may differ in their targets, so all rows are seen before the header is known.
    columns = dict.fromkeys(_FIRST_COLUMNS)
    for _, cells in events():
        columns |= dict.fromkeys(cells)
    columns.pop(_LAST_COLUMN, None)
    columns[_LAST_COLUMN] = None
    count = 0
    with table_rows(path, list(columns)) as write_row:
        for time, cells in events():
            cells["time"] = time_text(time)
            write_row([_cell(cells.get(name, "")) for name in columns])
            count += 1
    return count


def time_text(time: float) -> str:
    """Returns a stored time in ISO 8601, with this machine's offset from UTC."""
    return datetime.fromtimestamp(time, UTC).astimezone().isoformat(timespec="seconds")


def _check_may_write(path: str) -> None:
    """Refuses a name that is no table's, and a file that is no earlier history."""
    if not path.lower().endswith((".csv", ".xlsx")):
        raise InputError(f"--out={path} would be a table. Give a name that ends in .csv or .xlsx.")
    header = first_row(path) if storage.exists(path) else []
    if header and not _is_header_of_a_history(header):
        raise InputError(
            f"{path} exists and is no history, so it is left alone. Give another name."
        )
    storage.check_writable(path)


def _is_header_of_a_history(header: Sequence[str]) -> bool:
    """Whether a table starts and ends as a history does. A user would add a column at its end."""
    return tuple(header[: len(_FIRST_COLUMNS)]) == _FIRST_COLUMNS and header[-1] == _LAST_COLUMN


def _check_are_known(database: Database, ids: Sequence[str]) -> None:
    query = "SELECT 1 FROM answers WHERE bag_id = ?"
    if unknown := [case for case in ids if not database.value(query, [encoded(case)])]:
        raise InputError(f"{database.path} has no answer for the case {listing(unknown)}.")


def _copy_events(database: Database, ids: Sequence[str]) -> None:
    """Fills two temporary tables, which only this connection sees."""
    database.execute("CREATE TEMP TABLE wanted (bag_id BLOB)")
    database.execute_for_each("INSERT INTO wanted VALUES (?)", [[encoded(case)] for case in ids])
    condition = "WHERE bag_id IN wanted" if ids else ""
    database.execute(f"CREATE TEMP TABLE listed_answers AS SELECT * FROM answers {condition}")
    database.execute(
        "CREATE TEMP TABLE listed_decisions AS SELECT decisions.*, bag_id, questionnaire "
        f"FROM decisions JOIN queue USING (answer) {condition}"
    )


def _answers(database: Database) -> Iterator[_Event]:
    for row in database.execute("SELECT * FROM listed_answers ORDER BY number"):
        yield row["time"], {"event": "answer", **json.loads(row["cells"])}


def _decisions(database: Database) -> Iterator[_Event]:
    questionnaire_of = cache(partial(Questionnaire.read, database))
    for row in database.execute("SELECT * FROM listed_decisions ORDER BY number"):
        questionnaire = questionnaire_of(row["questionnaire"])
        cells = {
            "bag_id": decoded(row["bag_id"]),
            "event": "decision",
            "model_id": questionnaire.model_id,
            "reviewer": row["reviewer"],
            "verdict": row["verdict"],
            "note": row["note"],
        }
        answers = json.loads(row["answers"])
        for question, answer in zip(questionnaire.questions, answers, strict=True):
            cells[f"{question.prefix}decision"] = answer
        yield row["time"], cells


def _cell(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value
