"""The promise in use: how right the spot checks were that the model had let through."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from nested_mil_tf.reports.periods import mondays
from nested_mil_tf.tasks.base import Metrics, Task
from nested_mil_tf.tasks.shares import interval
from tf_records.bag import SPLITS, Column
from tf_records.records import Records
from tf_records.reviews import ANSWER, PREDICTED_ON, PROMISED, was_in_doubt
from tf_records.sources.tables.conventions import shown_convention, spelling
from tf_records.sources.tables.typed_numbers import readings

_FALSE_ALARMS = 0.05
_FALL = 0.1
# Half the risk of a false alarm is spent on the first so many spot checks.
_HALF_LIFE = 1000


def promise_in_use(task: Task, records: Records, prefix: str = "") -> Metrics | None:
    if not (checks := list(_spot_checks(task, records, prefix))):
        return None
    bags, typed_days, right, promised = map(np.array, zip(*checks, strict=True))
    days, groups = _days(typed_days.tolist()), records.group_numbers[bags]
    # A group is one piece of evidence, at its first day.
    order = np.argsort(days, kind="stable")
    firsts = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    means = np.bincount(groups, right)[groups[firsts]] / np.bincount(groups)[groups[firsts]]
    rang, weeks = first_alarm(means, promised[firsts]), mondays(days).astype(str)

    def figures(own: np.ndarray) -> Metrics:
        return {
            "bags": int(own.sum()),
            "right": float(right[own].mean()),
            "interval": interval(right[own], groups[own]),
            "promised": float(promised[own].mean()),
        }

    return {
        **figures(np.ones(len(bags), bool)),
        "alarm": None if rang is None else str(weeks[firsts[rang]]),
        "weeks": {str(week): figures(weeks == week) for week in np.unique(weeks)},
    }


def first_alarm(right: np.ndarray, promised: np.ndarray) -> int | None:
    """The position at which the evidence of a broken promise first suffices.

    From each spot check on, a share of a stake is bet on a fall in accuracy. While the promise
    holds, no bet is expected to gain. So by Ville's inequality the stake ever grows twentyfold
    with a chance of at most a twentieth, however often it is looked at.
    """
    kept, at_play = 1.0, 0.0
    for at, (own, share) in enumerate(zip(right, promised, strict=True)):
        fallen, left = max(share - _FALL, share / 2), _HALF_LIFE / (_HALF_LIFE + at + 1)
        gain = own * fallen / share + (1 - own) * (1 - fallen) / (1 - share)
        kept, at_play = left, (at_play + kept - left) * gain
        if kept + at_play >= 1 / _FALSE_ALARMS:
            return at
    return None


def _spot_checks(
    task: Task, records: Records, prefix: str
) -> Iterator[tuple[int, str, bool, float]]:
    for bag in records.labelled(*SPLITS):
        review, cells = records.entries[bag].review, records.entries[bag].metadata
        if review and review.is_spot_check and not was_in_doubt(cells, prefix):
            # A table that the review page did not write may lack the model's answer.
            with suppress(KeyError, ValueError):
                right = task.was_right(cells[prefix + ANSWER], records, bag)
                if 0 < (promised := min(readings(cells[prefix + PROMISED]).values())) < 1:
                    yield bag, cells[PREDICTED_ON], right, promised


def _days(typed: list[str]) -> np.ndarray:
    """A spreadsheet may have written them again in its own way."""
    spellings = [spelling("date", own) for own in typed]
    column = Column("", "date", day_first=shown_convention(spellings, (), None) is not False)
    return np.array([own.meaning(column) for own in spellings], "datetime64[D]")
