"""Notices a table with a row a case that belongs to a folder of photos, and gives the flags."""

import os
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tf_records import limits
from tf_records.errors import InputError
from tf_records.sources.folders.folder_names import split_named
from tf_records.sources.folders.tree import (
    TABLE_SUFFIXES,
    FolderTree,
    Parts,
    is_named_as_photo,
    stem,
    suffix,
)
from tf_records.sources.manifests.columns import open_source_table
from tf_records.sources.options import SourceOptions
from tf_records.sources.plan import ReadPlan
from tf_records.tables.table import column_key

# Every folder of photos is checked against the tables around it, so the search stays small.
_MOST_TABLES = 8
_LARGEST_TABLE = 16 * limits.MEGABYTE
_FIRST_ROWS = 200
_CLASS_WORDS = ("label", "class", "categor", "species", "synset", "wnid", "target")


@dataclass(frozen=True)
class CaseTable:
    path: Path
    holder: Path
    """The folder whose folders or photos the rows name."""
    id_column: str
    label_columns: list[str]
    """The columns that could hold the labels."""
    lists_photos: bool

    def suggestion(self, plan: ReadPlan) -> str:
        if self.lists_photos:
            return (
                f"{self.path.name} lists the photos. Give: --source={shlex.quote(str(self.path))}"
            )
        flags = {"source": self.holder}
        if plan.wants_targets:
            flags["cases"] = self.path
        text = " ".join(f"--{flag}={shlex.quote(str(path))}" for flag, path in flags.items())
        if plan.wants_targets and column_key(self.id_column) not in ("bagid", "bag"):
            text += f" --bag_id_column={shlex.quote(self.id_column)}"
        if plan.wants_targets and "label" not in map(column_key, self.label_columns):
            first, *others = map(shlex.quote, self.label_columns or ["COLUMN"])
            text += f" --label_column={first}" + (f" (or {', '.join(others)})" if others else "")
        return f"{self.path.name} has a row for each case in {self.holder.name}/. Give: {text}"


def tables_near(tree: FolderTree) -> list[Path]:
    """Those in the folder or one level down, then those beside it."""
    inside = [Path(tree.path(parts)) for parts in sorted(tree.files, key=len) if len(parts) <= 2]
    beside = sorted(Path(os.path.abspath(tree.root)).parent.glob("[!.~]*"))
    tables = (path for path in (*inside, *beside) if suffix((path.name,)) in TABLE_SUFFIXES)
    return list(islice(tables, _MOST_TABLES))


def case_tables(tree: FolderTree, paths: list[Path]) -> Iterator[CaseTable]:
    """The tables with a column that names the folders, or photos, of one folder in the tree."""
    places = _places_by_name(tree) if paths else {}
    for path in paths:
        columns = _columns(path, places)
        lists_photos = "path" in map(column_key, columns)
        for name, cells in columns.items():
            if (holder := _holder(name, cells, places, path)) is not None:
                labels = [other for other in likely_labels(columns) if other != name]
                yield CaseTable(path, Path(tree.path(holder)), name, labels, lists_photos)
                break


def _places_by_name(tree: FolderTree) -> dict[str, set[Parts]]:
    """For each name, the folders that hold something of that name; splits count as one."""
    names = [(parts[-1], parts[:-1]) for parts in tree.folders]
    for parts in filter(is_named_as_photo, tree.files):
        names += [(parts[-1], parts[:-1]), (stem(parts), parts[:-1])]
    folder_names = {parts[-1] for parts in tree.folders}
    places = defaultdict(set)
    for index, (name, holder) in enumerate(names):
        # Case 1 may well hold a photo 1.jpg.
        if index < len(tree.folders) or name not in folder_names:
            is_split = holder and split_named(holder[-1])
            places[unicodedata.normalize("NFC", name)].update(
                [holder, holder[:-1]] if is_split else [holder]
            )
    return dict(places)


def _columns(path: Path, places: dict[str, set[Parts]]) -> dict[str, list[str]]:
    """The cells of each named column; none if the first rows name nothing in the tree."""
    try:
        if path.stat().st_size > _LARGEST_TABLE:
            return {}
        table = open_source_table(path, SourceOptions())
        rows = ([unicodedata.normalize("NFC", cell) for cell in row] for _, row in table.rows())
        first = list(islice(rows, _FIRST_ROWS))
        if not any(cell in places for row in first for cell in row):
            return {}
        columns = zip(table.header, zip(*first, *rows, strict=False), strict=False)
        return {name: list(filter(None, cells)) for name, cells in columns if name}
    except (InputError, OSError):  # It was only a guess that this table matters.
        return {}


def _holder(
    column: str, cells: list[str], places: dict[str, set[Parts]], table: Path
) -> Parts | None:
    is_about_classes = any(word in column_key(column) for word in _CLASS_WORDS)
    matched = [cell for cell in cells if cell in places]
    is_mostly_names = len(matched) >= len(cells) / 2 and len(set(cells)) >= 0.9 * len(cells)
    if is_about_classes or len(set(matched)) < 2:
        return None
    if not is_mostly_names and column_key(column) != "bagid":
        return None
    holders = set.intersection(*(places[cell] for cell in matched))
    # train.csv speaks of trainImages/, though testImages/ may have the same names.
    split = split_named(table.stem)
    own = [parts for parts in holders if split and parts and split_named(parts[-1]) == split]
    return min(own or holders, key=len, default=None)


def likely_labels(columns: Mapping[str, list[str]]) -> list[str]:
    """The columns that could hold labels, those that are called so first."""
    possible = [name for name, cells in columns.items() if _may_hold_labels(name, cells)]
    return sorted(possible, key=lambda name: not any(w in column_key(name) for w in _CLASS_WORDS))


def _may_hold_labels(column: str, cells: list[str]) -> bool:
    if column_key(column) in ("split", "group"):
        return False
    return column_key(column) == "label" or 1 < len(set(cells)) < len(cells)
