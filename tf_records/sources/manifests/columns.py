"""Which column of a table plays which role."""

from pathlib import Path

from tf_records.errors import InputError
from tf_records.sources.names import listing
from tf_records.sources.options import ReadingOptions, SourceOptions
from tf_records.tables.memory_table import MemoryTable, located
from tf_records.tables.table import Table, column_key
from tf_records.tables.table_files import open_table

BAG_ROLES = ("label", "value", "split", "group", "caption", "date")
"""Roles that describe a whole bag."""
ROLES = ("bag_id", "sub_bag", "path", *BAG_ROLES)
# The columns of amounts and dates are only ever known by their flags.
_USUAL_NAMES = ("bag", *(role for role in ROLES if role not in ("value", "date")))


def flagged_name(role: str, options: SourceOptions) -> str | None:
    return getattr(options, f"{role}_column")


def open_bag_table(path: Path | MemoryTable, options: SourceOptions) -> Table:
    paths = [options.path_column or "path", *options.view_columns]
    # A sheet of features has no paths, and has labels unless another table does.
    telling = [paths] if options.cases else [paths, _label_names(options)]
    return _open(path, options, options.sheet, "--sheet", telling)


def open_cases_table(options: SourceOptions) -> Table:
    path = located(options.cases)
    telling = [_label_names(options), list(options.input_columns)]
    table = _open(path, options, options.cases_sheet, "--cases_sheet", telling)
    if table.other_sheets:  # the source may be one of them
        table.name += f", sheet {table.sheet!r}"
    return table


def _label_names(options: SourceOptions) -> list[str]:
    return list(options.label_columns) or [options.value_column or options.label_column or "label"]


def _id_names(options: SourceOptions) -> list[str]:
    flagged = [options.bag_id_column] if options.bag_id_column else []
    # Of two joined tables, only one may need the flag.
    return flagged if flagged and not options.cases else [*flagged, "bag_id", "bag"]


def _open(
    path: Path | MemoryTable,
    options: SourceOptions,
    sheet: str | None,
    flag: str,
    telling: list[list[str]],
) -> Table:
    """Of a workbook, the sheet with ids and with a name from the earliest list in `telling`."""

    def fitness(keys: frozenset[str]) -> int:
        if keys.isdisjoint(map(column_key, _id_names(options))):
            return 0
        has = [not keys.isdisjoint(map(column_key, names)) for names in telling]
        return len(has) + 1 - [*has, True].index(True)

    flagged = filter(None, (flagged_name(role, options) for role in ROLES))
    names = [*_USUAL_NAMES, *flagged, *options.view_columns, *options.label_columns]
    names += [*options.input_columns, *(own.name for own in ReadingOptions.of(options).further)]
    return open_table(
        path, names, encoding=options.encoding, sheet=sheet, sheet_flag=flag, fitness=fitness
    )


def find_column(table: Table, name: str) -> int | None:
    key = column_key(name)
    found = [index for index, cell in enumerate(table.header) if column_key(cell) == key]
    if len(found) > 1:
        raise InputError(
            f"{table.where(table.header_number)}: columns {found[0] + 1} and {found[1] + 1} are "
            f"both called {name!r}. Rename or delete one."
        )
    return found[0] if found else None


def missing_column(table: Table, name: str, remedy: str) -> InputError:
    return InputError(
        f"{table.where(table.header_number)}: there is no column {name!r}; the columns are "
        f"{listing(filter(None, table.header), most=20)}. {remedy}"
    )


def require_column(table: Table, name: str, remedy: str) -> int:
    index = find_column(table, name)
    if index is None:
        raise missing_column(table, name, remedy)
    return index


def missing_role(table: Table, role: str, options: SourceOptions, hint: str = "") -> InputError:
    if role == "label" and options.label_columns:
        return missing_column(
            table, options.label_columns[0], "Give --label_columns some of those."
        )
    if name := flagged_name(role, options):
        return missing_column(table, name, f"Give --{role}_column one of those.{hint}")
    alternative = {
        "path": " If each view has its own column, list them in --view_columns.",
        "label": " If each label has a column of 0s and 1s, list them in --label_columns."
        + " To predict an amount, name its column with --value_column."
        + " If the labels are in another table, give it as --cases." * (not options.cases),
    }.get(role, "")
    remedy = f"Add it, or name yours with --{role}_column.{hint or alternative}"
    return missing_column(table, role, remedy)


def find_role_columns(table: Table, options: SourceOptions) -> dict[str, int]:
    """The column of each role that the table has."""
    names = {role: [flagged_name(role, options) or role] for role in ROLES}
    names["bag_id"] = _id_names(options)
    if options.label_columns or options.value_column:
        del names["label"]
    for role in ("value", "date"):
        if not flagged_name(role, options):
            del names[role]
    roles = {}
    for role, choices in names.items():
        for name in choices:
            if (index := find_column(table, name)) is not None:
                roles[role] = index
                break
    return roles
