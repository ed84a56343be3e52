"""Opens a table of cases, and finds which of its columns plays which role.

A role is a column that the readers know by name, such as `path`. The flag --ROLE_column gives it
another name. Targets and inputs are not roles: the `ReadPlan` lists them.
"""

from collections.abc import Sequence
from pathlib import Path

from tf_records.errors import InputError
from tf_records.sources.options import SourceOptions
from tf_records.sources.plan import USUAL_LABEL_COLUMN, ReadPlan, TargetColumn
from tf_records.tables.memory_table import MemoryTable, expand_path
from tf_records.tables.table import Table, column_key, find_column, missing_column
from tf_records.tables.table_files import (
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    open_table,
)

MANIFEST_FILE = "manifest.csv"
"""A folder that has this file is read by it."""
SOURCE_TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".txt", ""),
    *WORKBOOK_SUFFIXES,
    *PARQUET_SUFFIXES,
    *JSON_LINES_SUFFIXES,
)

INSTANCE_ROLES = ("sub_bag", "path")
"""The roles that describe one photo or vector."""
CASE_ROLES = ("split", "group", "caption", "date")
"""The roles that describe a whole case."""
ROLES = ("bag_id", *INSTANCE_ROLES, *CASE_ROLES)
# A column of dates is only ever known by its flag.
_USUAL_NAMES = ("bag", USUAL_LABEL_COLUMN, *(role for role in ROLES if role != "date"))


def table_of(source: Path | MemoryTable) -> Path | MemoryTable | None:
    """Returns the source if it is a table, or a folder's manifest if it has one, or else None."""
    if isinstance(source, MemoryTable):
        return source
    path = source / MANIFEST_FILE if source.is_dir() else source
    return path if path.is_file() and path.suffix.lower() in SOURCE_TABLE_SUFFIXES else None


def open_source_table(
    path: Path | MemoryTable, options: SourceOptions, targets: Sequence[TargetColumn] = ()
) -> Table:
    """Opens the table of --source. In a workbook, it prefers a sheet with ids and paths.

    `targets` are a plan's target columns, whose names help to find the header and the sheet. Before
    there is a plan, the names in the `options` serve instead.
    """
    sought = [[options.path_column or "path", *options.view_columns]]
    if not options.cases:  # A sheet of features has no paths, but has the targets.
        sought.append(_first_target_names(options, targets))
    return _open(path, options, targets, options.sheet, "--sheet", sought)


def open_cases_table(options: SourceOptions, targets: Sequence[TargetColumn] = ()) -> Table:
    """Opens the table of --cases. In a workbook, it prefers a sheet with ids and targets.

    `targets` is as for `open_source_table`.
    """
    sought = [_first_target_names(options, targets), list(options.input_columns)]
    path = expand_path(options.cases)
    table = _open(path, options, targets, options.cases_sheet, "--cases_sheet", sought)
    # The source may be another sheet of this workbook, so messages must say which is meant.
    if table.other_sheets:
        table.name += f", sheet {table.sheet!r}"
    return table


def _open(
    path: Path | MemoryTable,
    options: SourceOptions,
    targets: Sequence[TargetColumn],
    sheet: str | None,
    sheet_flag: str,
    sought: Sequence[Sequence[str]],
) -> Table:
    """Opens a table, and finds its header by the usual column names and those in the options.

    Unless a workbook's `sheet` is named, it opens the one that scores best by `sought`, which holds
    lists of column names, the most wanted list first. `sheet_flag` is the option that errors name
    for choosing a sheet.
    """

    def sheet_score(keys: frozenset[str]) -> int:
        """Scores a sheet by its header's `keys`: 0 without ids, 1 with ids, more with `sought`."""
        if keys.isdisjoint(map(column_key, _id_names(options))):
            return 0
        for rank, names in enumerate(sought):
            if not keys.isdisjoint(map(column_key, names)):
                return 1 + len(sought) - rank
        return 1

    flagged = [options.label_column, options.value_column]
    flagged += [column_named_by_option(role, options) for role in ROLES]
    expected = [*_USUAL_NAMES, *filter(None, flagged), *options.view_columns]
    expected += [*options.label_columns, *options.input_columns]
    expected += [target.name for target in targets if not target.tick_columns]
    return open_table(
        path,
        expected,
        encoding=options.encoding,
        sheet=sheet,
        sheet_flag=sheet_flag,
        sheet_score=sheet_score,
    )


def _first_target_names(options: SourceOptions, targets: Sequence[TargetColumn]) -> list[str]:
    """Returns the names of the column or columns that hold the first target."""
    if options.label_columns:
        return list(options.label_columns)
    if targets:
        return [targets[0].name]
    return [options.value_column or options.label_column or USUAL_LABEL_COLUMN]


def _id_names(options: SourceOptions) -> list[str]:
    """Returns the names that a column of ids may have, the preferred first."""
    usual = ["bag_id", "bag"]
    if not options.bag_id_column:
        return usual
    # The source and the table of --cases share the option, and one may use a usual name.
    return [options.bag_id_column, *usual] if options.cases else [options.bag_id_column]


def column_named_by_option(role: str, options: SourceOptions) -> str | None:
    """Returns the name that --ROLE_column gives the role's column, if any."""
    return getattr(options, f"{role}_column")


def find_role_columns(table: Table, options: SourceOptions) -> dict[str, int]:
    """Returns the index of each role's column, for the roles that the table has."""
    names_by_role = {role: [column_named_by_option(role, options) or role] for role in ROLES}
    names_by_role["bag_id"] = _id_names(options)
    if not options.date_column:
        del names_by_role["date"]
    indices = {}
    for role, names in names_by_role.items():
        for name in names:
            if (index := find_column(table, name)) is not None:
                indices[role] = index
                break
    return indices


def missing_role(table: Table, role: str, options: SourceOptions, hint: str = "") -> InputError:
    """Returns the error for a role that has no column. A `hint` from `LayoutHints` ends it."""
    if name := column_named_by_option(role, options):
        return missing_column(table, name, f"Give --{role}_column one of those.{hint}")
    if role == "path" and not hint:
        hint = " If each view has its own column, list them in --view_columns."
    return missing_column(table, role, f"Add it, or name yours with --{role}_column.{hint}")


def missing_target(
    table: Table, target: TargetColumn, plan: ReadPlan, hint: str = ""
) -> InputError:
    """Returns the error for a target that has no column. A `hint` from `LayoutHints` ends it."""
    if target.tick_columns:
        return missing_column(table, target.tick_columns[0], "Give --label_columns some of those.")
    if target.is_named:
        how_many = "one" if len(plan.target_columns) == 1 else "some"
        return missing_column(
            table, target.name, f"Give --{target.flag} {how_many} of those.{hint}"
        )
    if not hint:
        hint = (
            " If each label has a column of 0s and 1s, list them in --label_columns."
            " To predict an amount, name its column with --value_column."
        )
        if not plan.options.cases:
            hint += " If the labels are in another table, give it as --cases."
    return missing_column(table, target.name, f"Add it, or name yours with --label_column.{hint}")
