"""`--costs`: what each mistake and a review cost, and the answers that should cost least."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from nested_mil_tf.lazy_imports import tf
from tf_records.bag import NO_LABELS, Column
from tf_records.errors import InputError
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.manifests.columns import find_column, require_column
from tf_records.sources.names import label_key, listing
from tf_records.tables.conventions import shown_convention, spelling
from tf_records.tables.table import column_key
from tf_records.tables.table_files import open_table

_ANY, _REVIEW = "*", "review"
_COLUMNS = ("truth", "answer", "cost")

Listed = dict[tuple[str, str], float]
"""By truth and answer, each a class's key, `_ANY` or `_REVIEW`."""


@dataclass(frozen=True)
class ClassCosts:
    """With one class a case."""

    mistakes: Sequence[Sequence[float]]
    """[truth, answer]."""
    review: Sequence[float]
    """By truth."""

    @classmethod
    def of(cls, listed: Listed, classes: Sequence[str], path: str) -> Self:
        def cost(truth: str, answer: str) -> float:
            own, other = label_key(truth), label_key(answer)
            if own == other:
                return listed.get((own, own), 0.0)
            rows = [(own, other), (own, _ANY), (_ANY, other), (_ANY, _ANY)]
            return _first(listed, rows, path, f"answering {answer!r} for {truth!r}")

        review = [
            _first(listed, [(label_key(own), _REVIEW), (_ANY, _REVIEW)], path, "a review")
            for own in classes
        ]
        return cls([[cost(truth, answer) for answer in classes] for truth in classes], review)

    def cheapest(self, probabilities: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The answers, and what a review is expected to save on each."""
        expected = probabilities @ np.array(self.mistakes, np.float32)
        given = tf.one_hot(tf.argmin(expected, axis=1), len(self.review)) > 0
        of_review = tf.reduce_sum(probabilities * self.review, axis=1)
        return given, tf.reduce_min(expected, axis=1) - of_review

    def paid(self, given: np.ndarray, reviewed: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """[cases]. A person is taken to be right."""
        truth = targets.argmax(axis=1)
        mistakes = np.array(self.mistakes)[truth, given.argmax(axis=1)]
        return np.where(reviewed, np.array(self.review)[truth], mistakes)


@dataclass(frozen=True)
class LabelCosts:
    """With several labels a case, each is missed or wrongly given by itself."""

    missed: Sequence[float]
    added: Sequence[float]
    review: float

    @classmethod
    def of(cls, listed: Listed, classes: Sequence[str], path: str) -> Self:
        if any(_ANY not in pair for pair in listed):
            raise InputError(
                f"{path}: with several labels a case, a row needs * as its truth or its answer. "
                "Write LABEL,* for a miss, *,LABEL for a false alarm, and *,review."
            )
        others, keys = (_ANY, _ANY), {name: label_key(name) for name in classes}
        return cls(
            [_first(listed, [(k, _ANY), others], path, f"missing {n!r}") for n, k in keys.items()],
            [_first(listed, [(_ANY, k), others], path, f"adding {n!r}") for n, k in keys.items()],
            _first(listed, [(_ANY, _REVIEW)], path, "a review"),
        )

    def cheapest(self, probabilities: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        without, with_it = probabilities * self.missed, (1 - probabilities) * self.added
        return with_it < without, tf.reduce_sum(tf.minimum(without, with_it), axis=1) - self.review

    def paid(self, given: np.ndarray, reviewed: np.ndarray, targets: np.ndarray) -> np.ndarray:
        mistakes = (~given * targets) @ self.missed + (given * (1 - targets)) @ self.added
        return np.where(reviewed, self.review, mistakes)


def targets_with_costs(path: str, targets: Sequence[str]) -> list[int]:
    """Their positions; none if the table's rows are for every target."""
    table = open_table(Path(path).expanduser(), (*_COLUMNS, "target"))
    if (column := find_column(table, "target")) is None:
        return []
    keys, found = list(map(column_key, targets)), set()
    for number, cells in table.rows():
        if column_key(cells[column]) in keys:
            found.add(keys.index(column_key(cells[column])))
        elif cells[column] != _ANY:
            raise InputError(
                f"{table.cell_name(number, column)} is {cells[column]!r}. Write one of "
                f"{listing([*targets, _ANY], 20)}."
            )
    return sorted(found)


def listed_costs(path: str, classes: Sequence[str], target: str = "") -> Listed:
    """The rows of this `target`, if the table has a column of targets."""
    table = open_table(Path(path).expanduser(), (*_COLUMNS, "target"))
    remedy = "A table of costs has the columns truth, answer and cost."
    truths, answers, costs = (require_column(table, name, remedy) for name in _COLUMNS)
    targets, keys = find_column(table, "target"), set(map(label_key, classes))
    if _REVIEW in keys:
        raise InputError("--costs can't tell the class 'review' from a review. Rename the class.")
    rows = [
        (number, cells, spelling("number", cells[costs]))
        for number, cells in table.rows()
        if targets is None or not target or column_key(cells[targets]) in (column_key(target), _ANY)
    ]
    commas = shown_convention([own for _, _, own in rows], (), table.delimiter)
    labels = {cells[at] for _, cells, _ in rows for at in (truths, answers)}
    meant = {NO_LABELS: _ANY, **matching_classes(labels, classes)}
    listed: Listed = {}
    for number, cells, typed in rows:
        truth, answer = (label_key(meant.get(cells[at], cells[at])) for at in (truths, answers))
        for at, key, others in ((truths, truth, [_ANY]), (answers, answer, [_ANY, _REVIEW])):
            if key not in keys and key not in others:
                raise InputError(
                    f"{table.cell_name(number, at)} is {cells[at]!r}. Write one of "
                    f"{listing([*classes, *others], 20)}."
                )
        if (cost := float(typed.meaning(Column("", "number", commas)) or -1)) < 0:
            raise InputError(
                f"{table.cell_name(number, costs)} is {cells[costs]!r}. Write a cost of 0 or more, "
                "with no mark between thousands, such as 1250 or 0.5."
            )
        if listed.setdefault((truth, answer), cost) != cost:
            raise InputError(f"{table.where(number)} gives an earlier row another cost. Keep one.")
    return listed


def _first(listed: Listed, rows: Sequence[tuple[str, str]], path: str, what: str) -> float:
    for row in rows:
        if row in listed:
            return listed[row]
    raise InputError(f"{path} has no cost for {what}. Add the row {','.join(rows[-1])},COST.")
