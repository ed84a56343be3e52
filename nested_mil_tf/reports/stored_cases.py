"""Stored bags as a model takes them."""

import logging
import shlex
from dataclasses import replace

import numpy as np

from nested_mil_tf.inference.interface import Interface
from nested_mil_tf.prediction.answers import check_fits, knows_view
from nested_mil_tf.tasks.base import Task
from tf_records.bag import LABEL_SEPARATOR, NO_LABELS, Bag
from tf_records.errors import InputError
from tf_records.records import Entry, Records
from tf_records.sources.names import listing
from tf_records.tables.table import column_key

_log = logging.getLogger(__name__)


def check_records(interface: Interface, records: Records) -> None:
    """Refuses records that lack the model's features or columns, or have none of its views."""
    interface.instances.check_features(records.description.feature_names, records.folder)
    stored = {column_key(column.name) for column in records.description.columns}
    if lacking := [own.name for own in interface.columns if column_key(own.name) not in stored]:
        raise InputError(
            f"{records.folder} lacks the model's input columns {listing(lacking)}. Name them in "
            "--input_columns, and run `records` again."
        )
    views = records.description.sub_bags
    if unknown := [name for name in views if not knows_view(interface, name)]:
        if len(unknown) == len(views):
            check_fits(records.read(int(records.counts.any(axis=1).argmax())), interface)
        _log.warning("The model goes without views that it has not learnt: %s.", listing(unknown))


def say_if_grown(records: Records, verb: str) -> None:
    """Says how to `verb` the later cases too, if the records were opened as they once were."""
    if records.has_grown:
        _log.info(
            "These are the records as the run knew them. To %s what was appended since, give "
            "--records=%s.",
            verb,
            shlex.quote(records.folder),
        )


def of_learnt_classes(task: Task, records: Records, bags: np.ndarray) -> np.ndarray:
    """Marks the bags that have no class but the model's."""
    classes = set(task.classes)
    return np.array([classes.issuperset(records.entries[bag].labels or ()) for bag in bags], bool)


def judged_bags(task: Task, records: Records, bags: np.ndarray) -> np.ndarray:
    """Those of learnt classes. Refuses, before any work, targets that are all strange."""
    learnt = bags[of_learnt_classes(task, records, bags)]
    task.truth(records, learnt if len(learnt) else bags)
    return learnt


def case_of(records: Records, bag: int, interface: Interface) -> Bag:
    """With the model's spelling of columns, and without views that it has not learnt."""
    cells = {column_key(name): cell for name, cell in records.entries[bag].columns.items()}
    keys = {column.name: column_key(column.name) for column in interface.columns}
    stored = records.read(bag)
    case = replace(
        stored,
        photos=tuple(own for own in stored.photos if knows_view(interface, own.sub_bag)),
        vectors=tuple(own for own in stored.vectors if knows_view(interface, own.sub_bag)),
        columns={name: cells[key] for name, key in keys.items() if key in cells},
    )
    check_fits(case, interface)
    return case


def is_blank(case: Bag) -> bool:
    return not (case.photos or case.vectors or case.columns)


def recorded_answer(entry: Entry) -> str | float | None:
    """Returns a case's amount, its labels as one text, or None if neither is recorded."""
    if entry.labels is None:
        return entry.value
    return LABEL_SEPARATOR.join(sorted(entry.labels) or [NO_LABELS])
