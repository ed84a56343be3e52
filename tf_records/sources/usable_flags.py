"""Which flags each kind of source can obey. The others are refused."""

from dataclasses import fields
from pathlib import Path

from tf_records.errors import InputError
from tf_records.sources.columns import BAG_ROLES
from tf_records.sources.options import SourceOptions
from tf_records.sources.table_files import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES

COLUMN_OPTIONS = ("bag_id_column", "label_columns", *(f"{role}_column" for role in BAG_ROLES))


def file_options(path: Path, sheet_option: str = "sheet") -> tuple[str, ...]:
    """A workbook has sheets, and a text file an encoding."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return (sheet_option,)
    return () if suffix in (".mat", *PARQUET_SUFFIXES) else ("encoding",)


def joining(options: SourceOptions) -> tuple[str, ...]:
    """A source with no columns of its own takes column flags only for its `--labels` table."""
    if not options.labels:
        return ()
    return ("labels", *COLUMN_OPTIONS, *file_options(Path(options.labels), "labels_sheet"))


def allow_only(options: SourceOptions, source: str, *allowed: str) -> None:
    if options.label_column and options.label_columns:
        raise InputError(
            "--label_column and --label_columns both say where the labels are. Give one of them."
        )
    for option in fields(options):
        value = getattr(options, option.name)
        if value and option.name not in (*allowed, "proposals"):
            raise InputError(
                f"--{option.name} ({value!r}) does not apply to {source}. Leave it out."
            )
