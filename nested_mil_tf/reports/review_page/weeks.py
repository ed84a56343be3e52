"""The lead's figures, from a memory alone: the work week by week, and each model's promise."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nested_mil_tf.reports.spot_checks import spot_check_figures
from nested_mil_tf.review.memory.answers import Questionnaire
from nested_mil_tf.review.memory.database import Database, decoded
from nested_mil_tf.review.reasons import SEPARATOR
from tf_records import reviews

_Json = dict[str, Any]

# The Monday of the week in which a case was answered, by this machine's clock.
_WEEK = "date({}.time, 'unixepoch', 'localtime', 'weekday 0', '-6 days')"


class _SpotCheck(NamedTuple):
    """One target of a decided spot check, whose answer the model had not flagged."""

    was_right: bool
    promised: float
    group: str
    day: str


def lead_figures(database: Database) -> _Json:
    """Returns "weeks", the latest first, and "promises", with an item for each model and target."""
    weeks: dict[str, _Json] = defaultdict(dict)
    with database.transaction(writes=False):
        for week, figures in (*_answers_by_week(database), *_reviews_by_week(database)):
            weeks[week] |= figures
        checks = _spot_checks(database)
    return {
        "weeks": [{"week": week, **weeks[week]} for week in sorted(weeks, reverse=True)],
        "promises": [
            {"model_id": model_id, "target": target, **_promise_figures(of_target)}
            for (model_id, target), of_target in reversed(checks.items())
        ],
    }


def _answers_by_week(database: Database) -> Iterator[tuple[str, _Json]]:
    """Yields how many cases each week had, and why they were flagged. Each counts once in it."""
    # Beside max(), SQLite gives the other cells of the very row that has the maximum.
    latest = (
        f"SELECT max(number), {_WEEK.format('answers')} AS week, reasons FROM answers "
        "GROUP BY bag_id, week"
    )
    counts_by_week: dict[str, dict[str, int]] = defaultdict(dict)
    query = f"SELECT week, reasons, count(*) FROM ({latest}) GROUP BY week, reasons"
    for week, reasons, count in database.execute(query):
        counts_by_week[week][reasons] = count
    for week, counts in counts_by_week.items():
        cases = sum(counts.values())
        unflagged = counts.pop("", 0)
        by_reason: Counter[str] = Counter()
        for reasons, count in counts.items():
            by_reason.update(dict.fromkeys(reasons.split(SEPARATOR), count))
        yield (
            week,
            {"cases": cases, "flagged": cases - unflagged, "reasons": by_reason.most_common()},
        )


def _reviews_by_week(database: Database) -> Iterator[tuple[str, _Json]]:
    """Yields what became of the cases that were queued in each week. Times are in seconds."""
    query = f"""
        SELECT {_WEEK.format("queue")} AS week,
            sum(state = 'open') AS open,
            ? - min(iif(state = 'open', queue.time, NULL)) AS oldest_wait,
            sum(state = 'decided') AS decided,
            avg(iif(state = 'decided', decisions.time - queue.time, NULL)) AS mean_wait,
            count(overrules) AS compared,
            total(overrules) AS overruled,
            total(verdict = 'suspected_fraud') AS suspected_fraud,
            total(verdict = 'cant_judge') AS cant_judge
        FROM queue LEFT JOIN decisions ON decisions.number = queue.decision GROUP BY week
    """
    for row in database.execute(query, [time.time()]):
        yield row["week"], dict(row)


def _spot_checks(database: Database) -> dict[tuple[str, str], list[_SpotCheck]]:
    """Returns the decided spot checks that a promise covers, by model's id and target's name."""
    questionnaire_of = cache(partial(Questionnaire.read, database))
    checks = defaultdict(list)
    for row in database.execute(
        "SELECT bag_id, questionnaire, agreements, saved_cells FROM queue "
        "JOIN decisions ON decisions.number = queue.decision "
        "JOIN cards ON cards.answer = queue.answer "
        "WHERE state = 'decided' AND is_spot_check ORDER BY queue.answer"
    ):
        cells = json.loads(row["saved_cells"])
        if not reviews.is_spot_check(cells):  # It was drawn to be labelled.
            continue
        questionnaire = questionnaire_of(row["questionnaire"])
        agreements = json.loads(row["agreements"])
        group = f"group {cells['group']}" if cells["group"] else f"case {decoded(row['bag_id'])}"
        for question, agrees in zip(questionnaire.questions, agreements, strict=True):
            promised = cells[question.prefix + reviews.PROMISED]
            if agrees is not None and promised and not reviews.was_in_doubt(cells, question.prefix):
                check = _SpotCheck(agrees, float(promised), group, cells[reviews.PREDICTED_ON])
                checks[questionnaire.model_id, question.name].append(check)
    return checks


def _promise_figures(checks: list[_SpotCheck]) -> _Json:
    right, promised, groups, days = map(np.array, zip(*checks, strict=True))
    _, group_numbers = np.unique(groups, return_inverse=True)
    return spot_check_figures(right, promised, group_numbers, days.astype("datetime64[D]"))
