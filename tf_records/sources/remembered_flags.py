"""The flags that described the records' earlier sources, as far as they describe a new one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tf_records.errors import InputError
from tf_records.sources.file_formats import TABLE_SUFFIXES
from tf_records.sources.folders.tree import FolderTree, is_named_as_photo
from tf_records.sources.manifests.columns import open_bag_table, open_cases_table
from tf_records.sources.options import SourceOptions, as_given
from tf_records.sources.usable_flags import file_options
from tf_records.tables.memory_table import MemoryTable
from tf_records.tables.table import column_key
from tf_records.tables.table_files import open_table
from tf_records.tables.text_encoding import WESTERN, detected_encoding, find_encoding

Flags = dict[str, Any]

_FILES = ("cases", "boxes", "proposals")
# The files belong to one source, and the description has the others.
_FORGOTTEN = (
    "boxes",
    "proposals",
    "arff_labels",
    "input_columns",
    "column_kinds",
    "class_order",
    "class_names",
    "several_labels",
)
# Of flags that say one thing in different ways, only one can hold.
_RIVALS = (
    ("label_column", "label_columns", "value_column"),
    ("view_columns", "path_column"),
    ("view_columns", "sub_bag_column"),
)


def flags_to_remember(options: SourceOptions) -> Flags:
    kept = {
        name: own for name, own in vars(as_given(options)).items() if own and name not in _FORGOTTEN
    }
    if isinstance(cases := kept.pop("cases", None), str):
        kept["cases"] = str(Path(cases).expanduser().absolute())
    return kept


def fitting_flags(
    source: Path | MemoryTable, given: SourceOptions, earlier: Sequence[Mapping]
) -> Flags:
    """Those that `given` leaves open. `earlier` has each source's flags, the latest first."""
    taken = _running_table(Path(source), given, earlier)
    given = replace(given, **taken)
    for flags in (own for at, own in enumerate(earlier) if own not in earlier[:at]):
        options = replace(given, **taken)
        offers: Flags = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in flags.items()
            if _is_open(name, options) and name != "cases"
        }
        columns = {name: offers.pop(name) for name in list(offers) if "_column" in name}
        taken |= {
            name: own for name, own in offers.items() if _fits(name, own, Path(source), given)
        }
        if columns:
            taken |= _found(columns, header_keys(source, replace(given, **taken, **columns)))
    return taken


def own_table(source: Path | MemoryTable) -> Path | MemoryTable | None:
    if isinstance(source, MemoryTable):
        return source
    path = source / "manifest.csv" if source.is_dir() else source
    return path if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES else None


def _running_table(source: Path, given: SourceOptions, earlier: Sequence[Mapping]) -> Flags:
    """The latest table of cases, for a folder that comes without one."""
    table = next((flags["cases"] for flags in earlier if "cases" in flags), None)
    wants_one = source.is_dir() and not own_table(source) and not given.cases
    return {"cases": table} if wants_one and table and own_table(Path(table)) else {}


def _is_open(name: str, options: SourceOptions) -> bool:
    rivals = [rival for names in _RIVALS if name in names for rival in names]
    return not any(getattr(options, own) for own in (name, *rivals))


def _fits(name: str, value: Any, source: Path, given: SourceOptions) -> bool:
    files = {own: Path(file).expanduser() for own in _FILES if (file := getattr(given, own))}
    files[""] = Path(own_table(source) or source)
    files = {own: path for own, path in files.items() if path.is_file()}
    try:
        if name == "encoding":
            texts = [path for path in files.values() if name in file_options(path)]
            return any(map(_hides_its_encoding, texts)) and all(
                find_encoding(path, value) for path in texts
            )
        if name.endswith("sheet"):
            path = files.get(name.removesuffix("sheet").rstrip("_"))
            return bool(
                path and name in file_options(path, name) and open_table(path, (), sheet=value)
            )
    except InputError:
        return False
    return name != "folder_layout" or _has_layout(source, value)


def _hides_its_encoding(path: Path) -> bool:
    return detected_encoding(path.read_bytes()) in (WESTERN, None)


def _has_layout(source: Path, layout: str) -> bool:
    if not source.is_dir() or own_table(source):
        return False
    files = FolderTree(source).files
    if suffix := {"voc": ".xml", "coco": ".json"}.get(layout.casefold()):
        return any(parts[-1].lower().endswith(suffix) for parts in files)
    levels = layout.strip("/ ").split("/")
    depth = max(map(len, filter(is_named_as_photo, files)), default=len(levels))
    return depth in (len(levels), len(levels) - ("sub_bag" in levels))


def header_keys(source: Path | MemoryTable, options: SourceOptions) -> set[str]:
    """Of all its tables. What is wrong with one is said when it is read."""
    names: list[str] = []
    with suppress(InputError):
        names += open_bag_table(path, options).header if (path := own_table(source)) else []
    with suppress(InputError):
        names += open_cases_table(options).header if options.cases else []
    return set(map(column_key, names))


def _found(columns: Flags, header: set[str]) -> Flags:
    found: Flags = {}
    for flag, value in columns.items():
        names = (value,) if isinstance(value, str) else value
        if present := tuple(name for name in names if column_key(name) in header):
            # A view may be missing, but some ticks alone would take the other labels away.
            found[flag] = present if flag == "view_columns" else value
    return found
