"""Deals the cases that need a person to reviewers, and stores what they decide.

A case is known here by the number of its answer. It is held for one browser tab at a time, and
comes back if that tab is not heard from.
"""

import json
import random
import secrets
import time
from collections.abc import Sequence
from sqlite3 import Row
from typing import Any, Literal, NamedTuple

from nested_mil_tf.review.memory.answers import Questionnaire
from nested_mil_tf.review.memory.database import Database, decoded
from nested_mil_tf.tasks import TASKS
from tf_records import reviews
from tf_records.errors import InputError

HOLD_SECONDS = 600
CASES_A_PAGE = 50

Listed = Literal["open", "decided", "all", "cant_judge", "suspected_fraud", "overruled"]
"""Which cases a list keeps."""
SPOT_CHECK_REASON = "spot_check"

_CONDITIONS: dict[Listed, str] = {
    "open": "state = 'open'",
    "decided": "state = 'decided'",
    "all": "state != 'replaced'",
    "cant_judge": "verdict = 'cant_judge'",
    "suspected_fraud": "verdict = 'suspected_fraud'",
    # Of a spot check, this would tell the model's answer.
    "overruled": "overrules AND NOT is_spot_check",
}
_WITH_LATEST_DECISION = "queue LEFT JOIN decisions ON decisions.number = queue.decision"


class Reviewer(NamedTuple):
    """A person at one browser tab."""

    name: str
    tab: str
    """A random text, since two people may give one name."""


class Decision(NamedTuple):
    """What a reviewer says of a case."""

    verdict: reviews.Verdict
    answers: Sequence[str]
    """One for each target. It is "" where they gave none."""
    note: str = ""


class QueuedCase(NamedTuple):
    """All that a reviewer may know of a case."""

    number: int
    id: str
    card: dict[str, Any]
    questionnaire: Questionnaire
    decision: Decision | None
    decided_by: str
    version: int
    """The number of its latest decision, even a withdrawn one, or 0."""
    held_by: str
    """The name of another reviewer who has it open, if any does."""


class ListedCase(NamedTuple):
    """A row of a list of cases."""

    number: int
    id: str
    time: float
    reasons: str
    is_open: bool
    reviewer: str
    """Who decided it, or has it open."""
    decision: Decision | None


class UnknownCase(InputError):
    """Says that the queue has no such case, perhaps because it was forgotten."""


class DecidedMeanwhile(InputError):
    """Says that another decision was stored after the reviewer had opened the case."""


class Queue:
    """The queue of one memory. Each method is one transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def take_next(self, reviewer: Reviewer, passed: Sequence[int] = ()) -> QueuedCase | None:
        """Gives the reviewer the most urgent case that is free, in place of any that they hold.

        Spot checks come at random among the others, so a team that never catches up still does a
        fair share of them. Cases that the reviewer has `passed` are left to others.
        """
        with self._database.transaction():
            self._release(reviewer)
            ranked_count, spot_check_count = self._open_counts()
            draws_spot_check = random.random() * (ranked_count + spot_check_count) >= ranked_count
            for is_spot_check in (draws_spot_check, not draws_spot_check):
                number = self._database.value(
                    "SELECT answer FROM queue WHERE state = 'open' AND is_spot_check = ? "
                    "AND (holder IS NULL OR held_until < ?) "
                    "AND answer NOT IN (SELECT value FROM json_each(?)) "
                    "ORDER BY tier DESC, priority DESC, answer LIMIT 1",
                    [is_spot_check, time.time(), json.dumps(passed)],
                )
                if number:
                    self._hold(number, reviewer)
                    return self._case(number, reviewer)
            return None

    def take(self, number: int, reviewer: Reviewer) -> QueuedCase:
        """Returns a case, and holds it for the reviewer if it is open and free, or theirs."""
        with self._database.transaction():
            self._release(reviewer)
            self._hold(number, reviewer)
            return self._case(number, reviewer)

    def release(self, reviewer: Reviewer) -> None:
        """Frees the case that the reviewer holds."""
        with self._database.transaction():
            self._release(reviewer)

    def decide(
        self, number: int, reviewer: Reviewer, decision: Decision, version: int
    ) -> QueuedCase:
        """Stores a decision on the case as it was at `version`, and returns the case.

        Sending the same one again stores nothing more. A withdrawn case is open again, and held.
        """
        with self._database.transaction():
            case = self._case(number, reviewer)
            if case.version != version:
                latest = self._row(number)
                if (latest["decided_by"], _decision_in(latest)) == (reviewer.name, decision):
                    return case
                raise DecidedMeanwhile(f"{latest['decided_by']} has decided this case meanwhile.")
            _check_answers(decision, case.questionnaire)
            agreements = self._agreements(case, decision)
            is_compared = any(agrees is not None for agrees in agreements)
            decision_number = self._database.insert(
                "decisions",
                # With a letter first, no spreadsheet takes it for a number.
                id=f"d{secrets.token_hex(8)}",
                answer=number,
                time=time.time(),
                reviewer=reviewer.name,
                verdict=decision.verdict,
                overrules=(False in agreements) if is_compared else None,
                answers=json.dumps(list(decision.answers)),
                agreements=json.dumps(agreements),
                note=decision.note,
            )
            state = "open" if decision.verdict == "withdrawn" else "decided"
            self._database.execute(
                "UPDATE queue SET state = ?, decision = ?, holder = NULL WHERE answer = ?",
                [state, decision_number, number],
            )
            self._hold(number, reviewer)
            return self._case(number, reviewer)

    def open_count(self) -> int:
        with self._database.transaction(writes=False):
            return sum(self._open_counts())

    def photo(self, number: int, position: int) -> bytes:
        """Returns the largest form of one of a case's photos."""
        query = (
            "SELECT coalesce(large, prepared) FROM kept_photos WHERE answer = ? AND position = ?"
        )
        with self._database.transaction(writes=False):
            content = self._database.value(query, [number, position])
        if content is None:
            raise UnknownCase("The memory no longer has this photo.")
        return content

    def list_cases(
        self, listed: Listed, reason: str, search: str, offset: int
    ) -> tuple[int, list[ListedCase]]:
        """Returns how many cases match, and a page of them, the latest first.

        `search` is looked for in the id, the reviewer, the answers and the note.
        """
        conditions = [_CONDITIONS[listed]]
        values: list[object] = []
        if reason == SPOT_CHECK_REASON:
            conditions.append("is_spot_check")
        elif reason:
            conditions.append("instr(reasons, ?)")
            values.append(reason)
        if search:
            searched = "printf('%s %s %s %s', bag_id, decisions.reviewer, answers, note)"
            conditions.append(f"instr(lower({searched}), lower(?))")
            values.append(search)
        matching = f"FROM {_WITH_LATEST_DECISION} WHERE {' AND '.join(conditions)}"
        with self._database.transaction(writes=False):
            count = self._database.value(f"SELECT count(*) {matching}", values)
            numbers = self._database.execute(
                f"SELECT queue.answer {matching} ORDER BY queue.answer DESC LIMIT ? OFFSET ?",
                [*values, CASES_A_PAGE, offset],
            ).fetchall()
            return count, [_listed_case(self._row(number)) for (number,) in numbers]

    def _open_counts(self) -> list[int]:
        """Returns how many open cases are no spot checks, and how many are."""
        query = "SELECT count(*) FROM queue WHERE state = 'open' AND is_spot_check = ?"
        return [self._database.value(query, [is_spot_check]) for is_spot_check in (False, True)]

    def _release(self, reviewer: Reviewer) -> None:
        self._database.execute("UPDATE queue SET holder = NULL WHERE holder = ?", [reviewer.tab])

    def _hold(self, number: int, reviewer: Reviewer) -> None:
        """Holds the case for the reviewer, if it is open and nobody has it."""
        now = time.time()
        self._database.execute(
            "UPDATE queue SET holder = ?, reviewer = ?, held_until = ? "
            "WHERE answer = ? AND state = 'open' AND (holder IS NULL OR held_until < ?)",
            [reviewer.tab, reviewer.name, now + HOLD_SECONDS, number, now],
        )

    def _row(self, number: int) -> Row:
        """Returns a case's row of the queue, with its latest decision."""
        row = self._database.execute(
            "SELECT queue.*, decisions.reviewer AS decided_by, verdict, answers, note "
            f"FROM {_WITH_LATEST_DECISION} WHERE queue.answer = ?",
            [number],
        ).fetchone()
        if row is None:
            raise UnknownCase("The memory no longer has this case.")
        return row

    def _case(self, number: int, reviewer: Reviewer) -> QueuedCase:
        row = self._row(number)
        is_decided = row["state"] == "decided"
        card = self._database.value("SELECT card FROM cards WHERE answer = ?", [number])
        return QueuedCase(
            number=number,
            id=decoded(row["bag_id"]),
            card=json.loads(card),
            questionnaire=Questionnaire.read(self._database, row["questionnaire"]),
            decision=_decision_in(row) if is_decided else None,
            decided_by=row["decided_by"] if is_decided else "",
            version=row["decision"] or 0,
            held_by="" if row["holder"] == reviewer.tab else _holders_name(row),
        )

    def _agreements(self, case: QueuedCase, decision: Decision) -> list[bool | None]:
        """Returns for each target whether the model was right, or None if that can't be told."""
        query = "SELECT saved_cells FROM cards WHERE answer = ?"
        cells = json.loads(self._database.value(query, [case.number]))
        agreements: list[bool | None] = []
        for question, decided in zip(case.questionnaire.questions, decision.answers, strict=True):
            answered = cells[question.prefix + reviews.ANSWER]
            if decision.verdict == "answered" and decided and answered:
                agreements.append(TASKS[question.task](question.classes).agrees(answered, decided))
            else:
                agreements.append(None)
        return agreements


def _check_answers(decision: Decision, questionnaire: Questionnaire) -> None:
    """Raises InputError for answers that records could not take."""
    if len(decision.answers) != len(questionnaire.questions):
        raise InputError(f"Give {len(questionnaire.questions)} answers, one for each target.")
    for question, answer in zip(questionnaire.questions, decision.answers, strict=True):
        if answer and not TASKS[question.task](question.classes).accepts(answer):
            raise InputError(f"{answer!r} is no answer for {question.decision_column!r}.")


def _decision_in(row: Row) -> Decision | None:
    if row["decision"] is None:
        return None
    return Decision(row["verdict"], tuple(json.loads(row["answers"])), row["note"])


def _holders_name(row: Row) -> str:
    """Returns the name of the reviewer who has the case now, or ""."""
    is_held = row["holder"] is not None and row["held_until"] > time.time()
    return row["reviewer"] if is_held else ""


def _listed_case(row: Row) -> ListedCase:
    is_open = row["state"] != "decided"
    return ListedCase(
        number=row["answer"],
        id=decoded(row["bag_id"]),
        time=row["time"],
        reasons=SPOT_CHECK_REASON if row["is_spot_check"] else row["reasons"],
        is_open=is_open,
        reviewer=_holders_name(row) if is_open else row["decided_by"],
        decision=None if is_open else _decision_in(row),
    )
