"""Checks --input_columns, --column_kinds and --keep_placeholders, before any table is read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tf_records.errors import InputError, listing
from tf_records.schema import Column, ColumnKind
from tf_records.sources.options import SourceOptions
from tf_records.sources.plan import ReadPlan
from tf_records.tables.column_kinds import KINDS, StatedKind
from tf_records.tables.table import column_key


def with_stored_inputs(options: SourceOptions, columns: Sequence[Column]) -> SourceOptions:
    """Returns the options with `input_columns` set to the names of these stored columns.

    Refuses an --input_columns that names any other set of columns.
    """
    names = tuple(column.name for column in columns)
    given = options.input_columns
    if given and set(map(column_key, given)) != set(map(column_key, names)):
        raise InputError(
            f"--input_columns names {listing(given, 20)}, but the model was trained with "
            f"{listing(names, 20) or 'no column'}. Leave the flag out: the model knows its own."
        )
    return replace(options, input_columns=names)


def with_stated_kinds(plan: ReadPlan) -> ReadPlan:
    """Returns the plan with `stated_kinds` filled in from --column_kinds.

    Refuses a --keep_placeholders or --column_kinds for a column that is not read, a kind other than
    a stored column's, and a blank or repeated name in --input_columns.
    """
    options = plan.options
    input_keys = set(filter(None, map(column_key, options.input_columns)))
    fixed_kinds = _kinds_of_amounts_and_dates(plan)
    for name in options.keep_placeholders:
        if column_key(name) not in {*input_keys, *fixed_kinds}:
            raise InputError(
                f"--keep_placeholders has {name!r}, which is not among --input_columns, "
                "--value_column or --date_column. Leave it out."
            )
    stated_kinds = _parse_column_kinds(options, fixed_kinds)
    for column in plan.schema.columns:
        stated = stated_kinds.get(column_key(column.name))
        if stated and stated.kind != column.kind:
            raise InputError(
                f"--column_kinds makes {column.name!r} a {stated.kind}, but the model was trained "
                f"with it as a {column.kind}. Leave the flag out, or train again."
            )
    if len(input_keys) < len(options.input_columns):
        raise InputError(
            f"--input_columns is {','.join(options.input_columns)!r}. Name each column once."
        )
    return replace(plan, stated_kinds=stated_kinds)


def _kinds_of_amounts_and_dates(plan: ReadPlan) -> dict[str, ColumnKind]:
    """Returns "number" for each --value_column and "date" for --date_column, by column key."""
    kinds: dict[str, ColumnKind] = {
        column_key(column.name): "number" for column in plan.target_columns if column.is_amount
    }
    if plan.options.date_column:
        kinds[column_key(plan.options.date_column)] = "date"
    return kinds


def _parse_column_kinds(
    options: SourceOptions, fixed_kinds: Mapping[str, ColumnKind]
) -> dict[str, StatedKind]:
    """Returns what each `COLUMN:KIND` of --column_kinds says, by the column's key.

    A column in `fixed_kinds` that is no input can't change its kind. It may still be named, to say
    how it is written, as in cost:number_comma.
    """
    input_keys = set(map(column_key, options.input_columns))
    kinds: dict[str, StatedKind] = {}
    for item in options.column_kinds:
        name, _, word = item.rpartition(":")
        key = column_key(name)
        stated = KINDS.get(word.strip().casefold())
        if not key or not stated:
            raise InputError(
                f"--column_kinds has {item!r}. Write COLUMN:KIND, where KIND is one of "
                f"{', '.join(KINDS)}."
            )
        if key not in input_keys and key not in fixed_kinds:
            raise InputError(
                f"--column_kinds has {item!r}, but {name!r} is not among --input_columns "
                f"({listing(options.input_columns, 20) or 'none'}). Add it there, or leave it out."
            )
        if key not in input_keys and fixed_kinds[key] != stated.kind:
            raise InputError(
                f"--column_kinds has {item!r}, but {name!r} is no input, and can only be a "
                f"{fixed_kinds[key]}. Leave it out."
            )
        if kinds.setdefault(key, stated) != stated:
            raise InputError(f"--column_kinds gives {name!r} two kinds. Give it one.")
    return kinds
