"""`--costs`: what each mistake and a review cost, and the answers of least expected cost.

This is Bayes's decision rule with a reject option: give the answer whose expected cost is least,
and ask a person where a review is expected to cost less still.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of, one_hot
from tf_records.bag import NO_LABELS
from tf_records.errors import InputError, listing
from tf_records.schema import Column
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.names import label_key
from tf_records.tables.infer_schema import infer_convention
from tf_records.tables.parse_values import spelling_of
from tf_records.tables.table import Table, column_key, find_column, require_column
from tf_records.tables.table_files import open_table

_ANY = "*"
_REVIEW = "review"
_COLUMNS = ("truth", "answer", "cost")
_TARGET_COLUMN = "target"
_MOST_NAMES_LISTED = 20


@dataclass(frozen=True)
class CostTable:
    """Holds the rows of the user's table of costs that are for one target."""

    path: str
    costs: Mapping[tuple[str, str], float]
    """The cost by truth and answer. Each of those is a class's `label_key`, `*` or `review`."""

    @classmethod
    def read(cls, path: str, classes: Sequence[str], target_name: str = "") -> Self:
        """Reads a table, and raises InputError for an unknown class or an unusable cost.

        If it has a column of targets, only the rows of this target and of `*` count.
        """
        table = _open(path)
        remedy = "A table of costs has the columns truth, answer and cost."
        truth_column, answer_column, cost_column = (
            require_column(table, name, remedy) for name in _COLUMNS
        )
        class_keys = {label_key(name) for name in classes}
        if _REVIEW in class_keys:
            raise InputError(
                "--costs can't tell the class 'review' from a review. Rename the class."
            )
        rows = _rows_of_target(table, target_name)
        typed_costs = {number: spelling_of("number", cells[cost_column]) for number, cells in rows}
        # Whether the costs are written with a decimal comma, as in 0,5.
        decimal_comma = infer_convention(list(typed_costs.values()), (), table.delimiter)
        labels = {cells[column] for _, cells in rows for column in (truth_column, answer_column)}
        # Each label as typed, with the class that it means. The word for "no labels" counts as `*`.
        meant_class = {NO_LABELS: _ANY, **matching_classes(labels, classes)}

        def key_in(number: int, cells: Sequence[str], column: int, *other_words: str) -> str:
            """Returns the key of the class in a cell, or raises unless it is in `other_words`."""
            key = label_key(meant_class.get(cells[column], cells[column]))
            if key not in class_keys and key not in other_words:
                raise InputError(
                    f"{table.cell_name(number, column)} is {cells[column]!r}. Write one of "
                    f"{listing([*classes, *other_words], _MOST_NAMES_LISTED)}."
                )
            return key

        costs: dict[tuple[str, str], float] = {}
        for number, cells in rows:
            truth = key_in(number, cells, truth_column, _ANY)
            answer = key_in(number, cells, answer_column, _ANY, _REVIEW)
            digits = typed_costs[number].meaning(Column("", "number", decimal_comma))
            if not digits or float(digits) < 0:
                raise InputError(
                    f"{table.cell_name(number, cost_column)} is {cells[cost_column]!r}. Write a "
                    "cost of 0 or more, with no mark between thousands, such as 1250 or 0.5."
                )
            if costs.setdefault((truth, answer), float(digits)) != float(digits):
                raise InputError(
                    f"{table.where(number)} gives an earlier row another cost. Keep one."
                )
        return cls(path, costs)

    def first_cost(self, rows: Sequence[tuple[str, str]], what: str) -> float:
        """Returns the cost of the first of these (truth, answer) rows that the table has.

        If it has none of them, it raises an InputError that names the missing cost as `what`.
        """
        for row in rows:
            if row in self.costs:
                return self.costs[row]
        raise InputError(
            f"{self.path} has no cost for {what}. Add the row {','.join(rows[-1])},COST."
        )


class CheapestAnswers(NamedTuple):
    """Holds the answers of least expected cost."""

    given: Array
    """[cases, classes]: marks the labels to give."""
    review_saving: Array
    """[cases]: the answer's expected cost less that of a review. Above 0, a review pays."""


class ClassCosts(msgspec.Struct, frozen=True, tag="one_class"):
    """Holds the costs where a case has exactly one class."""

    mistakes: list[list[float]]
    """[true class, given class]."""
    review: list[float]
    """[true class]."""

    @classmethod
    def from_table(cls, table: CostTable, classes: Sequence[str]) -> Self:
        """Gives each pair of classes the cost of the most specific row that fits it.

        A right answer costs nothing, unless a row names that class as both truth and answer.
        """

        def mistake_cost(truth: str, answer: str) -> float:
            true_key = label_key(truth)
            given_key = label_key(answer)
            if true_key == given_key:
                return table.costs.get((true_key, true_key), 0.0)
            rows = [(true_key, given_key), (true_key, _ANY), (_ANY, given_key), (_ANY, _ANY)]
            return table.first_cost(rows, f"answering {answer!r} for {truth!r}")

        review = [
            table.first_cost([(label_key(truth), _REVIEW), (_ANY, _REVIEW)], "a review")
            for truth in classes
        ]
        mistakes = [[mistake_cost(truth, answer) for answer in classes] for truth in classes]
        return cls(mistakes, review)

    def cheapest(self, probabilities: Array) -> CheapestAnswers:
        """Chooses each case's class from its probabilities [cases, classes]."""
        xp = namespace_of(probabilities)
        expected_costs = probabilities @ np.array(self.mistakes, np.float32)
        given = one_hot(xp.argmin(expected_costs, axis=1), len(self.review))
        review_cost = xp.sum(probabilities * np.array(self.review, np.float32), axis=1)
        return CheapestAnswers(given, xp.min(expected_costs, axis=1) - review_cost)

    def paid(self, given: np.ndarray, is_reviewed: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Returns what each case really cost, [cases]. A reviewer is taken to be right."""
        true_classes = targets.argmax(axis=1)
        mistakes = np.array(self.mistakes)[true_classes, given.argmax(axis=1)]
        return np.where(is_reviewed, np.array(self.review)[true_classes], mistakes)


class LabelCosts(msgspec.Struct, frozen=True, tag="several_labels"):
    """Holds the costs where a case has several labels, each missed or wrongly added by itself."""

    missed: list[float]
    """[classes]."""
    added: list[float]
    """[classes]."""
    review: float

    @classmethod
    def from_table(cls, table: CostTable, classes: Sequence[str]) -> Self:
        """Reads `LABEL,*` as the cost of a miss, `*,LABEL` of a false alarm, `*,*` of the rest."""
        if any(_ANY not in row for row in table.costs):
            raise InputError(
                f"{table.path}: with several labels a case, a row needs * as its truth or its "
                "answer. Write LABEL,* for a miss, *,LABEL for a false alarm, and *,review."
            )
        missed = [
            table.first_cost([(label_key(name), _ANY), (_ANY, _ANY)], f"missing {name!r}")
            for name in classes
        ]
        added = [
            table.first_cost([(_ANY, label_key(name)), (_ANY, _ANY)], f"adding {name!r}")
            for name in classes
        ]
        return cls(missed, added, table.first_cost([(_ANY, _REVIEW)], "a review"))

    def cheapest(self, probabilities: Array) -> CheapestAnswers:
        """Chooses each case's labels from its probabilities [cases, classes]."""
        xp = namespace_of(probabilities)
        if_withheld = probabilities * np.array(self.missed, np.float32)
        if_given = (1 - probabilities) * np.array(self.added, np.float32)
        expected_cost = xp.sum(xp.minimum(if_withheld, if_given), axis=1)
        return CheapestAnswers(if_given < if_withheld, expected_cost - self.review)

    def paid(self, given: np.ndarray, is_reviewed: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Returns what each case really cost, [cases]. A reviewer is taken to be right."""
        mistakes = (~given * targets) @ self.missed + (given * (1 - targets)) @ self.added
        return np.where(is_reviewed, self.review, mistakes)


Costs = ClassCosts | LabelCosts


def targets_with_costs(path: str, target_names: Sequence[str]) -> list[int]:
    """Returns the positions of the targets that a table's rows name. It may name none."""
    table = _open(path)
    column = find_column(table, _TARGET_COLUMN)
    if column is None:
        return []
    target_keys = [column_key(name) for name in target_names]
    positions = set()
    for number, cells in table.rows():
        key = column_key(cells[column])
        if key in target_keys:
            positions.add(target_keys.index(key))
        elif cells[column] != _ANY:
            raise InputError(
                f"{table.cell_name(number, column)} is {cells[column]!r}. Write one of "
                f"{listing([*target_names, _ANY], _MOST_NAMES_LISTED)}."
            )
    return sorted(positions)


def _open(path: str) -> Table:
    return open_table(Path(path).expanduser(), (*_COLUMNS, _TARGET_COLUMN))


def _rows_of_target(table: Table, target_name: str) -> list[tuple[int, Sequence[str]]]:
    """Returns the number and the cells of each row that is for this target, or for any."""
    column = find_column(table, _TARGET_COLUMN)
    if column is None or not target_name:
        return list(table.rows())
    wanted = (column_key(target_name), _ANY)
    return [
        (number, cells) for number, cells in table.rows() if column_key(cells[column]) in wanted
    ]
