"""Which flags each kind of source can obey. The others are refused."""

from dataclasses import fields
from pathlib import Path

from tf_records.errors import InputError
from tf_records.sources.manifests.columns import BAG_ROLES
from tf_records.sources.options import SourceOptions, as_given
from tf_records.tables.table import column_key
from tf_records.tables.table_files import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES

COLUMN_OPTIONS = ("bag_id_column", "label_columns", *(f"{role}_column" for role in BAG_ROLES))
# Where a source has no table, the error for these says which table to give.
_ALWAYS = (
    "proposals",
    "boxes",
    "input_columns",
    "column_kinds",
    "keep_placeholders",
    "class_names",
    "several_labels",
)


def file_options(path: Path, sheet_option: str = "sheet") -> tuple[str, ...]:
    """A workbook has sheets, and a text file an encoding."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return (sheet_option,)
    return () if suffix in (".mat", *PARQUET_SUFFIXES) else ("encoding",)


def joining(options: SourceOptions) -> tuple[str, ...]:
    """A source with no columns of its own takes column flags only for its table of cases."""
    if not (path := options.cases):
        return ("class_order",)
    return ("cases", "class_order", *COLUMN_OPTIONS, *file_options(Path(path), "cases_sheet"))


def joining_annotated(options: SourceOptions) -> tuple[str, ...]:
    """For a source that brings its own classes, and takes a table only as --cases."""
    return joining(options) if options.cases else ()


def allow_only(options: SourceOptions, source: str, *allowed: str) -> None:
    if options.label_column and options.label_columns:
        raise InputError(
            "--label_column and --label_columns both say where the labels are. Give one of them."
        )
    keys = list(map(column_key, options.input_columns))
    if len(set(filter(None, keys))) < len(keys):
        raise InputError(
            f"--input_columns is {','.join(options.input_columns)!r}. Name each column once."
        )
    for regions in filter(None, (options.proposals, options.boxes, *options.class_names[:1])):
        allowed += file_options(Path(regions), sheet_option="")
    given = as_given(options)
    for option in fields(given):
        value = getattr(given, option.name)
        if value and option.name not in (*allowed, *_ALWAYS):
            remedy = "Leave it out"
            if option.name in COLUMN_OPTIONS and not options.cases:
                remedy += ", or give the table that has the column as --cases"
            raise InputError(f"--{option.name} ({value!r}) does not apply to {source}. {remedy}.")
