"""The flags that described the records' earlier sources, as far as they fit a new one.

Appends and prediction use them, so that the user need not repeat how their tables are laid out.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from tf_records.addresses import Address
from tf_records.errors import InputError
from tf_records.sources.folders.tree import FolderTree, is_named_as_photo
from tf_records.sources.manifests.columns import open_cases_table, open_source_table, table_of
from tf_records.sources.options import TABLE_OPTIONS, SourceOptions
from tf_records.sources.usable_flags import file_flags
from tf_records.tables.memory_table import MemoryTable, expand_path
from tf_records.tables.table import column_key
from tf_records.tables.table_files import open_table
from tf_records.tables.text_encoding import WESTERN, detect_encoding, find_encoding

Flags = dict[str, Any]
"""Values of the fields of `SourceOptions`, by name."""

# The first three name files that belong to one source. The schema holds what the others say.
_NOT_REMEMBERED = (
    "boxes",
    "proposals",
    "arff_labels",
    "input_columns",
    "column_kinds",
    "class_order",
    "class_names",
    "several_labels",
)
# The flags of each group say one thing in different ways, so only one of them can hold.
_RIVALS = (
    ("label_column", "label_columns", "value_column"),
    ("view_columns", "path_column"),
    ("view_columns", "sub_bag_column"),
)
_ANNOTATION_SUFFIXES = {"voc": ".xml", "coco": ".json"}


def flags_to_remember(options: SourceOptions) -> Flags:
    """Returns the flags to store with records. A table of cases is kept by its absolute path.

    One at an address is kept without its secrets. It is known again by that, but never fetched.
    """
    flags = {}
    for option in fields(options):
        if option.name not in _NOT_REMEMBERED and (value := getattr(options, option.name)):
            flags[option.name] = value
    cases = flags.pop("cases", None)
    if isinstance(cases, Address):
        flags["cases"] = str(cases)
    elif isinstance(cases, str):  # A DataFrame can't be found again.
        flags["cases"] = str(Path(cases).expanduser().absolute())
    return flags


def applicable_flags(
    source: Path | MemoryTable, given: SourceOptions, earlier: Sequence[Mapping[str, Any]]
) -> Flags:
    """Returns the remembered options that fit the source, and that the user has not `given`.

    `earlier` has the options of each earlier source, the latest first. Where they differ, the
    latest that fits wins.
    """
    taken = _remembered_cases_table(Path(source), given, earlier)
    given = replace(given, **taken)
    for position, flags in enumerate(earlier):
        # Appends often repeat their options, and checking those again would open the files again.
        if flags in earlier[:position]:
            continue
        in_force = replace(given, **taken)
        column_flags: Flags = {}
        for name, value in flags.items():
            # --cases was settled above.
            if name == "cases" or not _is_unset(name, in_force):
                continue
            value = tuple(value) if isinstance(value, list) else value
            if "_column" in name:
                column_flags[name] = value
            elif _fits(name, value, Path(source), given):
                taken[name] = value
        # The header can be found only once the encoding and the sheet are known.
        if column_flags:
            keys = header_keys(source, replace(given, **taken, **column_flags))
            taken |= _flags_with_columns(column_flags, keys)
    return taken


def header_keys(source: Path | MemoryTable, options: SourceOptions) -> set[str]:
    """Returns the column keys of the source's table and of --cases.

    A table that can't be opened has none. What is wrong with it is said when it is read.
    """
    names: list[str] = []
    if table := table_of(source):
        with suppress(InputError):
            names += open_source_table(table, options).header
    if options.cases:
        with suppress(InputError):
            names += open_cases_table(options).header
    return set(map(column_key, names))


def _remembered_cases_table(
    source: Path, given: SourceOptions, earlier: Sequence[Mapping[str, Any]]
) -> Flags:
    """Returns the latest --cases, if it still exists and the source is a folder with no table."""
    cases = next((flags["cases"] for flags in earlier if "cases" in flags), None)
    lacks_table = source.is_dir() and not table_of(source) and not given.cases
    return {"cases": cases} if lacks_table and cases and table_of(Path(cases)) else {}


def _is_unset(name: str, options: SourceOptions) -> bool:
    """Whether neither this option, nor any that says the same thing (`_RIVALS`), has a value."""
    rivals = [rival for group in _RIVALS if name in group for rival in group]
    return not any(getattr(options, flag) for flag in (name, *rivals))


def _fits(name: str, value: Any, source: Path, given: SourceOptions) -> bool:
    """Whether a remembered flag that names no column makes sense for this source."""
    source_file = Path(table_of(source) or source)
    if name == "encoding":
        tables = filter(None, (getattr(given, option) for option in TABLE_OPTIONS))
        other_files = [Path(expand_path(table)) for table in tables]
        return _needs_encoding([source_file, *other_files], value)
    if name == "sheet":
        return _has_sheet(source_file, value)
    if name == "cases_sheet":
        return bool(given.cases) and _has_sheet(Path(expand_path(given.cases)), value)
    if name == "folder_layout":
        return _has_layout(source, value)
    return True


def _needs_encoding(paths: Sequence[Path], encoding: str) -> bool:
    """Whether a remembered --encoding should apply to these files.

    It should if some text file among them is not Unicode, and it can decode all the text files.
    """
    # Only a text file takes --encoding.
    text_files = [path for path in paths if path.is_file() and "encoding" in file_flags(path)]
    if not any(detect_encoding(path.read_bytes()) in (WESTERN, None) for path in text_files):
        return False
    try:
        for path in text_files:
            find_encoding(path, encoding)
    except InputError:
        return False
    return True


def _has_sheet(path: Path, sheet: str) -> bool:
    """Whether the path is a workbook with anything on a sheet of this name."""
    if not path.is_file() or "sheet" not in file_flags(path):
        return False
    try:
        open_table(path, (), sheet=sheet)
    except InputError:
        return False
    return True


def _has_layout(source: Path, layout: str) -> bool:
    """Whether a remembered --folder_layout fits a folder that has no manifest.

    `voc` needs an XML file, and `coco` a JSON file. A layout such as `label/bag/photo` needs the
    deepest photo to lie as deep as it says, or one level less if it has a level of views.
    """
    if not source.is_dir() or table_of(source):
        return False
    files = FolderTree(source).files
    if suffix := _ANNOTATION_SUFFIXES.get(layout.casefold()):
        return any(parts[-1].lower().endswith(suffix) for parts in files)
    levels = layout.strip("/ ").split("/")
    depth = max(map(len, filter(is_named_as_photo, files)), default=len(levels))
    lacks_only_views = "sub_bag" in levels and depth == len(levels) - 1
    return depth == len(levels) or lacks_only_views


def _flags_with_columns(column_flags: Flags, keys: set[str]) -> Flags:
    """Returns those of the options whose column, or one of whose columns, is in the header.

    `keys` are the header's column keys.
    """
    fitting: Flags = {}
    for flag, value in column_flags.items():
        names = (value,) if isinstance(value, str) else value
        if present := tuple(name for name in names if column_key(name) in keys):
            # --view_columns is cut down to the columns that are there, since a case may lack a
            # view. --label_columns stays whole: cut down, it would say that no case has the other
            # labels.
            fitting[flag] = present if flag == "view_columns" else value
    return fitting
