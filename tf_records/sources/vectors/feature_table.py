"""A table with one row an instance: named columns, or label, bag and features with no header."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from tf_records.bag import ONLY_SUB_BAG
from tf_records.errors import InputError, listing
from tf_records.sources.case_list import CaseList
from tf_records.sources.manifests.advice import lookalike_warnings
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.manifests.case_rows import TOTAL_REASON, is_total
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.manifests.layout_hints import LayoutHints
from tf_records.sources.names import sub_bag_name
from tf_records.sources.plan import ReadPlan
from tf_records.sources.vectors.features import FeatureChecker, Instances, list_vectors
from tf_records.tables.cells import Row, as_shown
from tf_records.tables.feature_numbers import FeatureNumbers
from tf_records.tables.number_grammar import is_number
from tf_records.tables.table import Table, column_key

_ROW_COUNTER = re.compile(r"unnamed:\d+(\.\d+)?|index|level0|id|row")


def is_headerless_features(table: Table) -> bool:
    return bool(table.header_number) and not table.known_keys and _mostly_numbers(table.header[2:])


def as_feature_table(table: Table, plan: ReadPlan) -> BagTable | None:
    """None unless the columns that have no role hold numbers."""
    cases = BagTable(table, plan, instance_roles=("sub_bag",), others_are_features=True)
    cells = [row[index] for _, row in islice(cases.rows(), 5) for index in cases.feature_columns]
    return cases if _mostly_numbers(cells) else None


def list_feature_table(cases: BagTable, plan: ReadPlan) -> CaseList:
    table, roles = cases.table, cases.roles
    collector, checker = BagCollector(plan), FeatureChecker()
    # By name, so that a table to predict on may have its columns in another order.
    columns = sorted(cases.feature_columns, key=lambda index: _by_name(table.header[index]))
    names = [table.header[index] for index in columns]
    numbers = FeatureNumbers(
        lambda: ([cells[index] for index in columns] for _, cells in cases.rows()),
        table.delimiter,
    )
    hints = LayoutHints(table, plan)
    collector.warnings += _doubts(table, columns, hints, plan)

    def instances() -> Iterator[tuple[str, Instances]]:
        sub_bags: dict[str, None] = {}
        for bag_id, row in collector.read_rows(cases):
            sub_bag = sub_bag_name(row[1][roles["sub_bag"]]) if "sub_bag" in roles else ONLY_SUB_BAG
            sub_bags[sub_bag] = None
            try:
                values = _values(table, row, columns, numbers, names)
            except InputError as error:
                raise InputError(f"{error}{hints.for_source()}") from None
            yield bag_id, (sub_bag, checker.check(values, table.where(row[0]), names))
        collector.notes.append(f"Columns {listing(names)}: features.")
        collector.warnings += lookalike_warnings("view", sub_bags)

    return list_vectors(table.path, collector, instances(), names)


def _doubts(table: Table, columns: list[int], hints: LayoutHints, plan: ReadPlan) -> Iterator[str]:
    """Signs that the numbers were not meant as features."""
    if cases := hints.folder_of_its_cases():
        problem = (
            f"{table.name} has no column of paths, so it is read as features and no photo is "
            f"used, though its ids are named like the contents of {cases.holder.absolute()}."
        )
        if hints.has_only_ticks(columns):
            raise InputError(
                f"{problem} If its 0s and 1s are features, move it elsewhere.{hints.for_source()}"
            )
        yield f"{problem} {cases.suggestion(plan.with_targets())}"
    for index in columns:
        if _ROW_COUNTER.fullmatch(column_key(table.header[index])):
            yield (
                f"{table.name}: column {table.header[index]!r} is read as a feature, and looks "
                "like the rows' numbers. If it is, delete it: a model would learn from their order."
            )


def list_headerless_features(table: Table, plan: ReadPlan) -> CaseList:
    collector, checker = BagCollector(plan), FeatureChecker()
    collector.tables.append(table)
    collector.notes.append(
        f"{table.description}: no header, so from row {table.header_number} on the columns are "
        "label, case id and features."
    )
    numbers = FeatureNumbers(
        lambda: (cells[2:] for _, cells in _headerless_rows(table)), table.delimiter
    )

    def instances() -> Iterator[tuple[str, Instances]]:
        for row in _headerless_rows(table):
            where, cells = table.where(row[0]), row[1]
            values = checker.check(_values(table, row, range(2, len(cells)), numbers), where)
            table.check_cells(row, (0, 1) if plan.wants_targets else (1,))
            bag_id = str(as_shown(cells[1]))
            collector.add(bag_id, where, label=str(cells[0]))
            yield bag_id, (ONLY_SUB_BAG, values)

    return list_vectors(table.path, collector, instances())


def _headerless_rows(table: Table) -> Iterator[Row]:
    # pandas writes 0, 1, 2, ... above columns that have no names.
    numbered = [str(index) for index in range(len(table.header))]
    for row in table.rows_from_header():
        number, cells = row
        label, bag_id = [*cells, ""][:2]
        if cells == numbered == table.header:
            table.leave_out(row, "it numbers the columns")
        elif (is_total(label) and (not bag_id or is_number(table.header[0]))) or (
            is_total(bag_id) and not label
        ):
            table.leave_out(row, TOTAL_REASON)
        else:
            width = next(end for end in range(len(cells), 0, -1) if cells[end - 1])
            yield Row(number, cells[:width])


def _values(
    table: Table,
    row: Row,
    columns: Sequence[int],
    numbers: FeatureNumbers,
    names: Sequence[str] = (),
) -> np.ndarray:
    """The row's features as [1, width]."""
    texts = [row[1][index] for index in columns]
    if (plain := numbers.plain_row(texts)) is not None:
        with suppress(ValueError):
            return np.array([plain], dtype=np.float64)
    values = []
    for position, text in enumerate(texts):
        try:
            values.append(numbers.number(text, position))
        except ValueError as error:
            table.check_cells(row, [columns[position]])
            raise InputError(
                f"{table.where(row[0])}: feature "
                f"{repr(names[position]) if names else position + 1} {error}, or remove the "
                "column if it is not a feature."
            ) from None
    return np.array([values])


def _by_name(name: str) -> str:
    """Sorts f2 before f10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), column_key(name))


def _mostly_numbers(cells: list[str]) -> bool:
    filled = list(filter(None, cells))
    return sum(map(is_number, filled)) >= len(filled) / 2 > 0
