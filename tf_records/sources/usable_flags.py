"""Which flags each kind of source can obey. The others are refused, never ignored."""

from dataclasses import fields
from pathlib import Path

from tf_records.errors import InputError
from tf_records.sources.options import SourceOptions
from tf_records.sources.plan import ReadPlan
from tf_records.tables.memory_table import expand_path
from tf_records.tables.table_files import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES

COLUMN_FLAGS = (
    "bag_id_column",
    "label_column",
    "label_columns",
    "value_column",
    "split_column",
    "group_column",
    "caption_column",
    "date_column",
)
"""The flags that name a column of any table of cases."""

# These pass for any source. If one needs a table that the source lacks, a later error says which
# table to give.
_ALWAYS_ALLOWED = (
    "proposals",
    "boxes",
    "input_columns",
    "column_kinds",
    "keep_placeholders",
    "class_names",
    "several_labels",
)


def allow_only(plan: ReadPlan, source_name: str, *allowed: str) -> None:
    """Refuses each flag that the user gave, unless it is `allowed` or fits any source.

    `source_name` is what the message calls the source: "the table claims.csv".
    """
    options = plan.options
    usable = {*allowed, *_ALWAYS_ALLOWED}
    # --encoding applies to these tables too. The first of --class_names may be a table's path.
    for table in (options.proposals, options.boxes, *options.class_names[:1]):
        if table and "encoding" in file_flags(Path(table)):
            usable.add("encoding")
    for option in fields(plan.given):
        value = getattr(plan.given, option.name)
        if value and option.name not in usable:
            remedy = "Leave it out"
            if option.name in COLUMN_FLAGS and not options.cases:
                remedy += ", or give the table that has the column as --cases"
            raise InputError(
                f"--{option.name} ({value!r}) does not apply to {source_name}. {remedy}."
            )


def file_flags(path: Path, sheet_flag: str = "sheet") -> tuple[str, ...]:
    """Returns the names of the options that apply to a file of this format.

    That is `sheet_flag` for a workbook, "encoding" for text, and none for a binary file.
    """
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return (sheet_flag,)
    if suffix in (".mat", *PARQUET_SUFFIXES):
        return ()
    return ("encoding",)


def cases_flags(options: SourceOptions) -> tuple[str, ...]:
    """Returns the names of the options that apply to the table of --cases, if there is one."""
    if not options.cases:
        return ()
    path = Path(expand_path(options.cases))
    return ("cases", "class_order", *COLUMN_FLAGS, *file_flags(path, "cases_sheet"))
