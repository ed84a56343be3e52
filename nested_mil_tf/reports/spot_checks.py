"""How right a model was in use, on the spot checks that it had not flagged.

A spot check is a case drawn at random, which a person decided without seeing the model's answer.
The review page saves it with the model's answer and promise, which the records keep as metadata.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.alarm import first_alarm
from nested_mil_tf.calibration.statistics import wilson_interval
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.model_card import target_prefix
from nested_mil_tf.reports.metrics import mondays
from nested_mil_tf.tasks.base import Metrics
from tf_records.records import Records
from tf_records.reviews import ANSWER, MODEL_ID, PREDICTED_ON, PROMISED, is_spot_check, was_in_doubt
from tf_records.schema import Column
from tf_records.tables.infer_schema import infer_convention
from tf_records.tables.number_grammar import number_readings
from tf_records.tables.parse_values import spelling_of


class _SpotCheck(NamedTuple):
    """One decided spot check whose answer the model had not flagged."""

    bag: int
    day_text: str
    """The day of the prediction, as the saved table spelled it."""
    was_right: bool
    promised: float
    """The accuracy that the model promised on that day."""


def promise_in_use(model: TargetModel, records: Records) -> Metrics | None:
    """Returns the `spot_check_figures` of one target in the records, or None without any."""
    checks = list(_unflagged_spot_checks(model, records))
    if not checks:
        return None
    right = np.array([check.was_right for check in checks])
    promised = np.array([check.promised for check in checks])
    groups = records.group_numbers[[check.bag for check in checks]]
    days = _parse_days([check.day_text for check in checks])
    return spot_check_figures(right, promised, groups, days)


def spot_check_figures(
    right: np.ndarray, promised: np.ndarray, groups: np.ndarray, days: np.ndarray
) -> Metrics:
    """Returns the figures of some spot checks, in all and by week. Each array has a row a check.

    "alarm" is the week by which they held more mistakes than chance explains, or None.
    """
    weeks = mondays(days).astype(str)

    def figures(is_chosen: np.ndarray) -> Metrics:
        """Returns the figures of the spot checks that the mask `is_chosen` selects."""
        return {
            "bags": int(is_chosen.sum()),
            "right": float(right[is_chosen].mean()),
            "interval": wilson_interval(right[is_chosen], groups[is_chosen]),
            "promised": float(promised[is_chosen].mean()),
        }

    alarm_row = _alarm_row(right, promised, groups, days)
    return {
        **figures(np.ones(len(right), bool)),
        "alarm": None if alarm_row is None else str(weeks[alarm_row]),
        "weeks": {str(week): figures(weeks == week) for week in np.unique(weeks)},
    }


def _alarm_row(
    right: np.ndarray, promised: np.ndarray, groups: np.ndarray, days: np.ndarray
) -> int | None:
    """Returns the row of the check that raises the alarm, if any. Each array has a row a check.

    The checks of one group are not independent, so they count as one observation: the share of
    them that were right, dated by the group's first check.
    """
    by_day = np.argsort(days, kind="stable")
    _, first_of_each_group = np.unique(groups[by_day], return_index=True)
    first_rows = by_day[np.sort(first_of_each_group)]
    groups_by_day = groups[first_rows]
    right_counts = np.bincount(groups, weights=right)[groups_by_day]
    check_counts = np.bincount(groups)[groups_by_day]
    alarm = first_alarm(right_counts / check_counts, promised[first_rows])
    return None if alarm is None else int(first_rows[alarm])


def _unflagged_spot_checks(model: TargetModel, records: Records) -> Iterator[_SpotCheck]:
    """Yields the model's spot checks that its promise covers: those that it had not flagged."""
    prefix = target_prefix(model.spec)
    for bag in _spot_checks_answered_by(model, records):
        cells = records.entries[bag].metadata
        if was_in_doubt(cells, prefix):
            continue
        try:
            was_right = model.task.was_right(cells[prefix + ANSWER], records, bag)
            # "0.950" is 950 where the point marks thousands. A share is the smaller reading.
            promised = min(number_readings(cells[prefix + PROMISED]).values())
            day_text = cells[PREDICTED_ON]
        except (KeyError, ValueError):  # The review page did not write this table.
            continue
        if 0 < promised < 1:
            yield _SpotCheck(bag, day_text, was_right, promised)


def _spot_checks_answered_by(model: TargetModel, records: Records) -> list[int]:
    """Returns the positions in the records of the decided spot checks that this model answered."""
    # A model from before review pages named their model also takes the checks that name none.
    model_ids = {model.id, None} if model.claims_unnamed_spot_checks else {model.id}
    bags = []
    for bag, entry in enumerate(records.entries):
        is_decided_check = entry.has_target and is_spot_check(entry.metadata)
        if is_decided_check and entry.metadata.get(MODEL_ID) in model_ids:
            bags.append(bag)
    if not bags:
        return []
    # A case that had its answer before the model was trained can't check it.
    at_training = Records(records.folder, model.trained_on.fingerprint)
    if at_training.info.fingerprint != model.trained_on.fingerprint:
        # The model was trained on other records, so only a check that names it is surely its own.
        return [bag for bag in bags if MODEL_ID in records.entries[bag].metadata]
    decided_before = {entry.id for entry in at_training.entries if entry.has_target}
    return [bag for bag in bags if records.entries[bag].id not in decided_before]


def _parse_days(texts: Sequence[str]) -> np.ndarray:
    """Returns the dates as datetime64[D]. A spreadsheet may have rewritten them in its own way."""
    spellings = [spelling_of("date", text) for text in texts]
    # `infer_convention` gives True for day first, False for month first, and None if the dates
    # don't show which. Then the day is taken to come first.
    day_first = infer_convention(spellings, (), None) is not False
    column = Column("", "date", day_first=day_first)
    return np.array([spelling.meaning(column) for spelling in spellings], "datetime64[D]")
