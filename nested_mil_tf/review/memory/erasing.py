"""Removes cases from every table of a memory, and from what it says of other cases."""

import json
from collections.abc import Collection

from nested_mil_tf.review.memory.database import Database, decoded, encoded

FORGOTTEN = "(forgotten)"
_WHY_WITHOUT_THE_NAME = "A photo was also in an earlier case, which has since been forgotten."
_TABLES_BY_CASE = ("photos", "originals", "mentions", "queue", "answers")
_TABLES_BY_ANSWER = ("mentions", "cards", "kept_photos", "decisions")


def known_ids(database: Database, ids: Collection[str]) -> set[str]:
    """Returns those of the ids that the memory has anywhere."""
    with database.transaction(writes=False):
        _list_wanted(database, ids)
        return {
            decoded(case)
            for table in _TABLES_BY_CASE
            for (case,) in database.execute(f"SELECT bag_id FROM {table} WHERE bag_id IN wanted")
        }


def erase_cases(database: Database, ids: Collection[str]) -> None:
    """Removes the cases in one transaction, and overwrites their bytes."""
    with database.transaction():
        _list_wanted(database, ids)
        mentioning = database.execute("SELECT DISTINCT answer FROM mentions WHERE bag_id IN wanted")
        for (answer,) in mentioning.fetchall():
            _remove_mentions(database, answer, ids)
        their_photos = "SELECT number FROM photos WHERE bag_id IN wanted"
        database.execute(f"DELETE FROM originals WHERE copy IN ({their_photos})")
        their_answers = "SELECT number FROM answers WHERE bag_id IN wanted"
        for table in _TABLES_BY_ANSWER:
            database.execute(f"DELETE FROM {table} WHERE answer IN ({their_answers})")
        for table in _TABLES_BY_CASE:
            database.execute(f"DELETE FROM {table} WHERE bag_id IN wanted")
        database.insert("forgettings", cases=len(ids))


def _list_wanted(database: Database, ids: Collection[str]) -> None:
    """Puts the ids in a temporary table, since a statement takes only so many values."""
    database.execute("DROP TABLE IF EXISTS temp.wanted")
    database.execute("CREATE TEMP TABLE wanted (bag_id BLOB)")
    database.execute_for_each("INSERT INTO wanted VALUES (?)", [[encoded(case)] for case in ids])


def _remove_mentions(database: Database, answer: int, ids: Collection[str]) -> None:
    """Takes these cases' ids and pictures out of another case's answer and card."""
    cells = json.loads(database.value("SELECT cells FROM answers WHERE number = ?", [answer]))
    if cells["reused_from"] in ids:
        cells["reused_from"] = FORGOTTEN
        database.execute(
            "UPDATE answers SET cells = ? WHERE number = ?", [json.dumps(cells), answer]
        )
    stored_card = database.value("SELECT card FROM cards WHERE answer = ?", [answer])
    if stored_card is None:
        return
    card = json.loads(stored_card)
    if cells["reused_from"] and any(case in card["why"] for case in ids):
        card["why"] = _WHY_WITHOUT_THE_NAME
    card["similar"] = [other for other in card["similar"] if other["case"] not in ids]
    for photo in card["photos"]:
        if photo["reused"] and photo["reused"]["case"] in ids:
            photo["reused"] = None
    database.execute("UPDATE cards SET card = ? WHERE answer = ?", [json.dumps(card), answer])
