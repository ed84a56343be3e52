"""Takes apart the flags that may name several targets."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tf_records.errors import InputError
from tf_records.sources.class_names import named_classes
from tf_records.sources.names import listing, split_off_name
from tf_records.sources.options import ReadingOptions, SourceOptions, TargetColumn
from tf_records.sources.remembered_flags import header_keys
from tf_records.tables.memory_table import MemoryTable, located
from tf_records.tables.table import column_key

TICKED_LABELS = "labels"
"""The name of the target that --label_columns make, among several."""


def one_target_first(given: SourceOptions, source: str | MemoryTable) -> ReadingOptions:
    """The usual flags then speak of the first target alone, and `further` has the others."""
    options = ReadingOptions.of(given)
    if options.target_name is not None:
        return options
    targets = listed_targets(options, source)
    return with_targets(options, targets or [TargetColumn("", False)], len(targets) > 1)


def listed_targets(options: SourceOptions, source: str | MemoryTable) -> list[TargetColumn]:
    """Labels come before amounts."""

    def names(flag: str | None) -> list[str]:
        if not flag or "," not in flag or column_key(flag) in header_keys(located(source), options):
            return [flag] if flag else []
        return [own.strip() for own in next(csv.reader([flag], skipinitialspace=True))]

    labels = names(options.label_column) or [TICKED_LABELS] * bool(options.label_columns)
    amounts = names(options.value_column)
    if len(set(filter(None, map(column_key, labels + amounts)))) < len(labels + amounts):
        raise InputError(
            f"--label_column and --value_column name {listing(labels + amounts, 20)}. Name each "
            "column once."
        )
    return [TargetColumn(name, name in amounts) for name in labels + amounts]


def with_targets(
    options: ReadingOptions, targets: Sequence[TargetColumn], are_named: bool
) -> ReadingOptions:
    orders = _by_target("class_order", options.class_order, targets, are_named)
    names = _by_target("class_names", options.class_names, targets, are_named)
    first, *further = (
        own._replace(
            order=tuple(orders.get(own.name, own.order)),
            named_classes=named_classes(names.get(own.name, ()), options.encoding),
        )
        for own in targets
    )
    if options.several_labels and not (names or options.stored_ids):
        raise InputError("--several_labels is for --class_names. Give them, or leave it out.")
    is_ticked = first.name == TICKED_LABELS and options.label_columns
    return replace(
        options,
        label_column=None if first.is_amount or is_ticked else first.name or None,
        value_column=first.name if first.is_amount else None,
        class_order=first.order,
        named_classes=first.named_classes,
        target_name=first.name * are_named,
        further=tuple(further),
    )


def _by_target(
    flag: str, items: Sequence[Any], targets: Sequence[TargetColumn], are_named: bool
) -> dict[str, list[Any]]:
    """Sorts `damage:light,heavy,size:small,large` by target. A name holds until the next."""
    of_labels = [target.name for target in targets if not target.is_amount]
    if items and not of_labels:
        raise InputError(
            f"--value_column and --{flag} ask for an amount and for classes. Give one of them."
        )
    target = of_labels[0] if len(of_labels) == 1 else None
    found: dict[str, list[Any]] = {}
    for item in items:
        name, rest = split_off_name(str(item), of_labels)
        if are_named and name:
            target, item = name, rest
        if target is None:
            raise InputError(
                f"--{flag} does not say which target it is for. Put one of "
                f"{listing(of_labels)} and a colon before the first class."
            )
        found.setdefault(target, []).append(item)
    return found
