"""The promise in use: how right a model was on the spot checks that it had let through."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.alarm import first_alarm
from nested_mil_tf.calibration.statistics import wilson_interval
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.model_card import target_prefix
from nested_mil_tf.reports.periods import mondays
from nested_mil_tf.tasks.base import Metrics
from tf_records.records import Records
from tf_records.reviews import ANSWER, MODEL_ID, PREDICTED_ON, PROMISED, is_spot_check, was_in_doubt
from tf_records.schema import Column
from tf_records.tables.conventions import shown_convention, spelling
from tf_records.tables.typed_numbers import readings

_FIRST_VERSION_WITH_IDS = 4


class _SpotCheck(NamedTuple):
    bag: int
    typed_day: str
    was_right: bool
    promised: float


def promise_in_use(model: TargetModel, records: Records) -> Metrics | None:
    """Returns the figures and the alarm for one target, from this model's own spot checks."""
    checks = list(_spot_checks(model, records))
    if not checks:
        return None
    bags, typed_days, right, promised = map(np.array, zip(*checks, strict=True))
    days, groups = _days(typed_days.tolist()), records.group_numbers[bags]
    # A group is one piece of evidence, at its first day.
    order = np.argsort(days, kind="stable")
    firsts = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    means = np.bincount(groups, right)[groups[firsts]] / np.bincount(groups)[groups[firsts]]
    rang, weeks = first_alarm(means, promised[firsts]), mondays(days).astype(str)

    def figures(chosen: np.ndarray) -> Metrics:
        return {
            "bags": int(chosen.sum()),
            "right": float(right[chosen].mean()),
            "interval": wilson_interval(right[chosen], groups[chosen]),
            "promised": float(promised[chosen].mean()),
        }

    return {
        **figures(np.ones(len(bags), bool)),
        "alarm": None if rang is None else str(weeks[firsts[rang]]),
        "weeks": {str(week): figures(weeks == week) for week in np.unique(weeks)},
    }


def _spot_checks(model: TargetModel, records: Records) -> Iterator[_SpotCheck]:
    prefix = target_prefix(model.spec)
    for bag in _answered_by(model, records):
        cells = records.entries[bag].metadata
        if was_in_doubt(cells, prefix):
            continue
        try:
            was_right = model.task.was_right(cells[prefix + ANSWER], records, bag)
            promised = min(readings(cells[prefix + PROMISED]).values())
            day = cells[PREDICTED_ON]
        except (KeyError, ValueError):  # The review page did not write this table.
            continue
        if 0 < promised < 1:
            yield _SpotCheck(bag, day, was_right, promised)


def _answered_by(model: TargetModel, records: Records) -> list[int]:
    """Returns the positions of the decided spot checks that this model answered."""
    # Pages before version 4 name no model, so a run of that time also takes the unnamed checks.
    model_ids = {model.id, None} if model.format_version < _FIRST_VERSION_WITH_IDS else {model.id}
    bags = [
        bag
        for bag, entry in enumerate(records.entries)
        if entry.has_target
        and is_spot_check(entry.metadata)
        and entry.metadata.get(MODEL_ID) in model_ids
    ]
    if not bags:
        return []
    # A case that had its answer before the model was trained can't check it.
    at_training = Records(records.folder, model.trained_on.fingerprint)
    if at_training.info.fingerprint != model.trained_on.fingerprint:
        return [bag for bag in bags if MODEL_ID in records.entries[bag].metadata]
    known = {entry.id for entry in at_training.entries if entry.has_target}
    return [bag for bag in bags if records.entries[bag].id not in known]


def _days(typed: list[str]) -> np.ndarray:
    """Reads the dates, which a spreadsheet may have written again in its own way."""
    spellings = [spelling("date", text) for text in typed]
    column = Column("", "date", day_first=shown_convention(spellings, (), None) is not False)
    return np.array([written.meaning(column) for written in spellings], "datetime64[D]")
