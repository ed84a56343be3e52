"""Takes apart the flags that name targets and their classes, each of which may name several."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tf_records.errors import InputError, listing
from tf_records.schema import Column, TargetSpec
from tf_records.sources.class_names import read_class_names
from tf_records.sources.names import split_off_name
from tf_records.sources.options import SourceOptions
from tf_records.sources.plan import TargetColumn
from tf_records.sources.remembered_flags import header_keys
from tf_records.tables.memory_table import MemoryTable, expand_path
from tf_records.tables.table import column_key

TICKED_LABELS = "labels"
"""The name of the target that --label_columns make, if it is one of several."""


def targets_in_options(source: str | MemoryTable, options: SourceOptions) -> list[TargetColumn]:
    """Returns the targets that the options name: those of labels first, and then the amounts.

    Labels are named by --label_column or --label_columns, and amounts by --value_column.
    """
    labels = _column_names(options.label_column, source, options)
    if options.label_columns and not labels:
        labels = [TICKED_LABELS]
    amounts = _column_names(options.value_column, source, options)
    names = labels + amounts
    if len(set(filter(None, map(column_key, names)))) < len(names):
        raise InputError(
            f"--label_column and --value_column name {listing(names, 20)}. Name each column once."
        )
    # Whether the task is really one label is inferred later, from the cells.
    specs = [TargetSpec(name, "one_label") for name in labels]
    specs += [TargetSpec(name, "amount", amount=Column(name, "number")) for name in amounts]
    return [TargetColumn(spec.name, spec) for spec in specs]


def with_class_flags(
    columns: Sequence[TargetColumn], options: SourceOptions
) -> tuple[TargetColumn, ...]:
    """Gives each target its part of --class_order, --class_names and --label_columns.

    It also names the targets: after their columns if there are several, and a lone one "".
    """
    orders = _items_by_target("class_order", options.class_order, columns)
    class_names = _items_by_target("class_names", options.class_names, columns)
    completed = []
    for column in columns:
        target = replace(
            column.spec,
            name=column.name if len(columns) > 1 else "",
            declared_classes=tuple(orders.get(column.name, column.spec.declared_classes)),
            class_descriptions=read_class_names(class_names.get(column.name, ()), options.encoding),
        )
        tick_columns = options.label_columns if column.name == TICKED_LABELS else ()
        completed.append(replace(column, spec=target, tick_columns=tick_columns))

    first = completed[0]
    if options.label_columns and not (first.tick_columns or first.is_amount):
        raise InputError(
            "--label_column and --label_columns both say where the labels are. Give one of them."
        )
    return tuple(completed)


def _column_names(
    value: str | None, source: str | MemoryTable, options: SourceOptions
) -> list[str]:
    """Returns the column names in an option's value, such as `damage,size`.

    The value is split at its commas as CSV is, unless a table has a column of that whole name.
    """
    if not value:
        return []
    if "," not in value or column_key(value) in header_keys(expand_path(source), options):
        return [value]
    return [name.strip() for name in next(csv.reader([value], skipinitialspace=True))]


def _items_by_target(
    flag: str, items: Sequence[Any], columns: Sequence[TargetColumn]
) -> dict[str, list[Any]]:
    """Groups the items of --class_order or --class_names by the name of their target's column.

    `damage:light,heavy,size:small,large` gives {"damage": ["light", "heavy"], "size": ["small",
    "large"]}: an item without a name belongs to the last target named. With one target of labels,
    no name is needed. `flag` is the option's name, for errors.
    """
    label_columns = [column.name for column in columns if not column.is_amount]
    if items and not label_columns:
        raise InputError(
            f"--value_column and --{flag} ask for an amount and for classes. Give one of them."
        )
    current = label_columns[0] if len(label_columns) == 1 else None
    by_target: dict[str, list[Any]] = {}
    for item in items:
        name, rest = split_off_name(str(item), label_columns)
        if name and len(columns) > 1:
            current, item = name, rest
        if current is None:
            raise InputError(
                f"--{flag} does not say which target it is for. Put one of "
                f"{listing(label_columns)} and a colon before the first class."
            )
        by_target.setdefault(current, []).append(item)
    return by_target
