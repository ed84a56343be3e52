"""Reads a table of features with a row an instance.

It has either named columns, or no header and the columns label, case id and features.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tf_records.bag import ONLY_SUB_BAG
from tf_records.errors import InputError, listing
from tf_records.sources.case_list import CaseList
from tf_records.sources.manifests.advice import lookalike_warnings
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.manifests.case_rows import TOTAL_REASON, is_total
from tf_records.sources.manifests.layout_hints import LayoutHints
from tf_records.sources.names import sub_bag_name
from tf_records.sources.plan import ReadPlan
from tf_records.sources.vectors.features import FeatureChecker, VectorCollector
from tf_records.tables.cells import Row, as_shown
from tf_records.tables.feature_numbers import FeatureNumbers
from tf_records.tables.number_grammar import is_number
from tf_records.tables.table import Table, column_key

# The columns of a table with no header.
_LABEL_COLUMN = 0
_ID_COLUMN = 1
_FIRST_FEATURE_COLUMN = 2

_ROWS_SAMPLED = 5
# The keys of the columns in which pandas and others write the rows' numbers.
_ROW_COUNTER = re.compile(r"unnamed:\d+(\.\d+)?|index|level0|id|row")


def is_headerless_features(table: Table) -> bool:
    """Whether the table has no header, and its first row is already an instance's features.

    That is so if the row that was taken for the header has no expected column name, and is mostly
    numbers from its third cell on. Parquet and the like, with `header_number` 0, always have names.
    """
    if not table.header_number or table.known_keys:
        return False
    return _are_mostly_numbers(table.header[_FIRST_FEATURE_COLUMN:])


def as_feature_table(table: Table, plan: ReadPlan) -> BagTable | None:
    """Returns the table with every column that has no other use as a feature.

    It returns None unless those columns hold mostly numbers in the first few rows.
    """
    bag_table = BagTable(table, plan, instance_roles=("sub_bag",), others_are_features=True)
    sample = []
    for row in islice(bag_table.rows(), _ROWS_SAMPLED):
        sample += [row.cells[column] for column in bag_table.feature_columns]
    return bag_table if _are_mostly_numbers(sample) else None


def _are_mostly_numbers(cells: Iterable[str]) -> bool:
    """Whether some cells are filled, and at least half of those hold numbers."""
    filled = [cell for cell in cells if cell]
    return bool(filled) and sum(map(is_number, filled)) >= len(filled) / 2


def list_feature_table(bag_table: BagTable, plan: ReadPlan) -> CaseList:
    """Lists the cases of a table with named columns, as `as_feature_table` returned it."""
    table = bag_table.table
    # Sorted by name, so that a table to predict on may have its columns in another order.
    columns = sorted(bag_table.feature_columns, key=lambda index: _natural_key(table.header[index]))
    feature_names = [table.header[column] for column in columns]

    def feature_cells() -> Iterator[list[str]]:
        for row in bag_table.rows():
            yield [row.cells[column] for column in columns]

    checker = FeatureChecker(feature_names)
    parser = _RowParser(table, FeatureNumbers(feature_cells, table.delimiter), checker)
    hints = LayoutHints(table, plan)
    collector = VectorCollector(plan)
    collector.warnings += _check_meant_as_features(table, columns, hints, plan)

    sub_bags = []
    for bag_id, row in collector.read_rows(bag_table):
        sub_bag = ONLY_SUB_BAG
        if "sub_bag" in bag_table.roles:
            sub_bag = sub_bag_name(row.cells[bag_table.roles["sub_bag"]])
        sub_bags.append(sub_bag)
        try:
            values = parser.parse(row, columns)
        except InputError as error:
            raise InputError(f"{error}{hints.for_source()}") from None
        collector.add_instances(bag_id, checker.check(values, table.where(row.number)), sub_bag)
    collector.notes.append(f"Columns {listing(feature_names)}: features.")
    collector.warnings += lookalike_warnings("view", dict.fromkeys(sub_bags))
    return collector.list_cases(table.path, feature_names)


def _natural_key(name: str) -> str:
    """Returns a key that sorts the column f2 before f10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), column_key(name))


def _check_meant_as_features(
    table: Table, columns: list[int], hints: LayoutHints, plan: ReadPlan
) -> list[str]:
    """Returns a warning for each sign that the numbers in `columns` were not meant as features.

    Refuses a table of only 0s and 1s whose ids name photos nearby, since those are likely labels.
    """
    warnings = []
    if case_table := hints.folder_of_its_cases():
        problem = (
            f"{table.name} has no column of paths, so it is read as features and no photo is used, "
            f"though its ids are named like the contents of {case_table.photo_folder.absolute()}."
        )
        if hints.has_only_ticks(columns):
            raise InputError(
                f"{problem} If its 0s and 1s are features, move it elsewhere.{hints.for_source()}"
            )
        warnings.append(f"{problem} {case_table.suggestion(plan.with_targets())}")
    for column in columns:
        name = table.header[column]
        if _ROW_COUNTER.fullmatch(column_key(name)):
            warnings.append(
                f"{table.name}: column {name!r} is read as a feature, and looks like the rows' "
                "numbers. If it is, delete it: a model would learn from their order."
            )
    return warnings


def list_headerless_features(table: Table, plan: ReadPlan) -> CaseList:
    """Lists the cases of a table whose unnamed columns are the label, the case id and features."""
    collector = VectorCollector(plan)
    collector.tables.append(table)
    collector.notes.append(
        f"{table.description}: no header, so from row {table.header_number} on the columns are "
        "label, case id and features."
    )

    def feature_cells() -> Iterator[list[str]]:
        for row in _headerless_rows(table):
            yield row.cells[_FIRST_FEATURE_COLUMN:]

    checker = FeatureChecker()
    parser = _RowParser(table, FeatureNumbers(feature_cells, table.delimiter), checker)
    text_columns = (_LABEL_COLUMN, _ID_COLUMN) if plan.wants_targets else (_ID_COLUMN,)
    for row in _headerless_rows(table):
        where = table.where(row.number)
        feature_columns = range(_FIRST_FEATURE_COLUMN, len(row.cells))
        values = checker.check(parser.parse(row, feature_columns), where)
        table.check_cells(row, text_columns)
        bag_id = str(as_shown(row.cells[_ID_COLUMN]))
        collector.add(bag_id, where, label=str(row.cells[_LABEL_COLUMN]))
        collector.add_instances(bag_id, values)
    return collector.list_cases(table.path)


def _headerless_rows(table: Table) -> Iterator[Row]:
    """Yields the rows that are instances, without the blank cells at their ends."""
    # pandas writes 0, 1, 2, ... above columns that have no names.
    column_numbers = [str(index) for index in range(len(table.header))]
    for row in table.rows_from_header():
        if row.cells == table.header == column_numbers:
            table.leave_out(row, "it numbers the columns")
        elif _is_row_of_totals(row, table):
            table.leave_out(row, TOTAL_REASON)
        else:
            width = len(row.cells)
            while width and not row.cells[width - 1]:
                width -= 1
            yield Row(row.number, row.cells[:width])


def _is_row_of_totals(row: Row, table: Table) -> bool:
    """Whether a row of a table without a header is a row of totals, and not an instance.

    "Total" in the label's column might be a class, so it counts only if the row has no id, or the
    first row's label is a number. In the id's column, it counts only if the row has no label.
    """
    label = row.cells[_LABEL_COLUMN]
    bag_id = row.cells[_ID_COLUMN] if len(row.cells) > _ID_COLUMN else ""
    if is_total(label):
        return not bag_id or is_number(table.header[_LABEL_COLUMN])
    return is_total(bag_id) and not label


@dataclass(frozen=True)
class _RowParser:
    """Turns the feature cells of one table's rows into numbers."""

    table: Table
    numbers: FeatureNumbers
    checker: FeatureChecker
    """Names the features in errors."""

    def parse(self, row: Row, columns: Sequence[int]) -> np.ndarray:
        """Returns the row's cells in `columns` as float64 [1, width]. Refuses any non-number."""
        cells = [row.cells[column] for column in columns]
        # Most rows need only `float`. The others are read cell by cell.
        plain_cells = self.numbers.plain_row(cells)
        if plain_cells is not None:
            with suppress(ValueError):
                return np.array([plain_cells], dtype=np.float64)
        values = []
        for position, cell in enumerate(cells):
            try:
                values.append(self.numbers.number(cell, position))
            except ValueError as error:
                self.table.check_cells(row, [columns[position]])  # It may be a spreadsheet's error.
                feature = self.checker.describe_feature(position)
                raise InputError(
                    f"{self.table.where(row.number)}: feature {feature} {error}, or remove the "
                    "column if it is not a feature."
                ) from None
        return np.array([values])
