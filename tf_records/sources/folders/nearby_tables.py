"""Finds a table with a row a case that belongs to a folder of photos, and the flags to use it."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tf_records import limits
from tf_records.errors import InputError
from tf_records.sources.folders.folder_names import split_named
from tf_records.sources.folders.tree import TABLE_SUFFIXES, FolderTree, TreePath, stem, suffix
from tf_records.sources.manifests.columns import open_source_table
from tf_records.sources.options import SourceOptions
from tf_records.sources.plan import ReadPlan
from tf_records.tables.cells import compose_accents
from tf_records.tables.table import column_key

# Every folder of photos is checked against the tables around it, so the search stays small.
_MOST_TABLES = 8
_LARGEST_TABLE = 16 * limits.MEGABYTE
_ROWS_SEARCHED_FOR_A_NAME = 200

_CLASS_WORDS = ("label", "class", "categor", "species", "synset", "wnid", "target")
_LEAST_SHARE_OF_DISTINCT_IDS = 0.9

_ParentsByName = Mapping[str, set[TreePath]]
"""For each name of a folder or photo in a tree, the folders that hold something so named."""


@dataclass(frozen=True)
class CaseTable:
    """A table with a column that names the subfolders, or the photos, of one folder."""

    path: Path
    photo_folder: Path
    """That folder."""
    id_column: str
    """That column."""
    label_columns: list[str]
    """The columns that could hold the labels, the likeliest first."""
    lists_photos: bool
    """Whether it has a `path` column, and so is a manifest."""

    def suggestion(self, plan: ReadPlan) -> str:
        """Returns a sentence with the flags that would read the photos as this table says."""
        table = shlex.quote(str(self.path))
        if self.lists_photos:
            return f"{self.path.name} lists the photos. Give: --source={table}"
        flags = [f"--source={shlex.quote(str(self.photo_folder))}"]
        if plan.wants_targets:
            flags += [f"--cases={table}", *self._column_flags()]
        return (
            f"{self.path.name} has a row for each case in {self.photo_folder.name}/. "
            f"Give: {' '.join(flags)}"
        )

    def _column_flags(self) -> list[str]:
        """Returns the flags for the columns of ids and labels, where their names are unusual."""
        flags = []
        if column_key(self.id_column) not in ("bagid", "bag"):
            flags.append(f"--bag_id_column={shlex.quote(self.id_column)}")
        if "label" not in map(column_key, self.label_columns):
            likeliest, *others = map(shlex.quote, self.label_columns or ["COLUMN"])
            flags.append(f"--label_column={likeliest}")
            if others:
                flags.append(f"(or {', '.join(others)})")
        return flags


def tables_near(tree: FolderTree) -> list[Path]:
    """Returns the first few tables in the root folder or one level down, and then beside it."""
    shallow_files = sorted((file for file in tree.files if len(file) <= 2), key=len)
    inside = [Path(tree.path(file)) for file in shallow_files]
    # The pattern skips hidden files, and the lock files that Office starts with ~.
    beside = sorted(Path(os.path.abspath(tree.root)).parent.glob("[!.~]*"))
    tables = [path for path in inside + beside if suffix((path.name,)) in TABLE_SUFFIXES]
    return tables[:_MOST_TABLES]


def find_case_tables(tree: FolderTree, paths: list[Path]) -> Iterator[CaseTable]:
    """Yields each table at `paths` that names the subfolders or photos of a folder in the tree."""
    if not paths:
        return
    parents_by_name = _index_names(tree)
    for path in paths:
        columns = _read_columns(path, parents_by_name)
        for name, cells in columns.items():
            if not _holds_case_ids(name, cells, parents_by_name):
                continue
            folder = _common_parent(cells, parents_by_name, path)
            if folder is not None:
                yield CaseTable(
                    path,
                    photo_folder=Path(tree.path(folder)),
                    id_column=name,
                    label_columns=[
                        other for other in likely_label_columns(columns) if other != name
                    ],
                    lists_photos="path" in map(column_key, columns),
                )
                break


def _index_names(tree: FolderTree) -> _ParentsByName:
    """Returns, for each name of a folder or photo, the folders that hold something of that name.

    A photo is listed with and without its extension. What lies in a split's folder, as in
    data/train/, also counts as lying in data/, since one table may cover all the splits.
    """
    parents_by_name: dict[str, set[TreePath]] = defaultdict(set)

    def add(name: str, parent: TreePath) -> None:
        parents = parents_by_name[compose_accents(name)]
        parents.add(parent)
        if parent and split_named(parent[-1]):
            parents.add(parent[:-1])

    for folder in tree.folders:
        add(folder[-1], folder[:-1])
    folder_names = {folder[-1] for folder in tree.folders}
    for photo in tree.photos:
        for name in (photo[-1], stem(photo)):
            if name not in folder_names:  # Case 1 may well hold a photo 1.jpg.
                add(name, photo[:-1])
    return dict(parents_by_name)


def _read_columns(path: Path, parents_by_name: _ParentsByName) -> dict[str, list[str]]:
    """Returns the filled cells of each named column.

    It returns none if the table is large or unreadable, or its first rows name nothing in the tree.
    """
    try:
        if path.stat().st_size > _LARGEST_TABLE:
            return {}
        table = open_source_table(path, SourceOptions())
        unread_rows = (list(map(compose_accents, row.cells)) for row in table.rows())
        rows = list(islice(unread_rows, _ROWS_SEARCHED_FOR_A_NAME))
        if not any(cell in parents_by_name for row in rows for cell in row):
            return {}
        rows += unread_rows
    except (InputError, OSError):  # It was only a guess that this table matters.
        return {}
    columns = {}
    for name, cells in zip(table.header, zip(*rows, strict=False), strict=False):
        if name:
            columns[name] = [cell for cell in cells if cell]
    return columns


def _holds_case_ids(column: str, cells: list[str], parents_by_name: _ParentsByName) -> bool:
    """Whether a column's cells are the names of cases' folders or photos in the tree.

    Class folders are named in a table too. So the column must not be called like a label, and
    unless it is called `bag_id`, its cells must seldom repeat, and half must be in the tree.
    """
    known_names = [cell for cell in cells if cell in parents_by_name]
    if _is_named_for_classes(column) or len(set(known_names)) < 2:
        return False
    if column_key(column) == "bagid":
        return True
    is_mostly_known = len(known_names) >= len(cells) / 2
    return is_mostly_known and len(set(cells)) >= _LEAST_SHARE_OF_DISTINCT_IDS * len(cells)


def _common_parent(ids: list[str], parents_by_name: _ParentsByName, table: Path) -> TreePath | None:
    """Returns the outermost folder that holds all of the `ids` that the tree has, if one does."""
    parents = set.intersection(*(parents_by_name[name] for name in ids if name in parents_by_name))
    # train.csv speaks of trainImages/, though testImages/ may have the same names.
    if split := split_named(table.stem):
        in_same_split = {path for path in parents if path and split_named(path[-1]) == split}
        parents = in_same_split or parents
    return min(parents, key=len, default=None)


def likely_label_columns(columns: Mapping[str, list[str]]) -> list[str]:
    """Returns the names of the columns that could hold labels.

    Those with a name such as `class` or `category` come first. `columns` has each one's cells.
    """
    possible = [name for name, cells in columns.items() if _may_hold_labels(name, cells)]
    return sorted(possible, key=_is_named_for_classes, reverse=True)


def _is_named_for_classes(column: str) -> bool:
    return any(word in column_key(column) for word in _CLASS_WORDS)


def _may_hold_labels(column: str, cells: list[str]) -> bool:
    """Whether a column is called `label`, or has several values of which some repeat.

    A column called `split` or `group` never holds labels.
    """
    if column_key(column) in ("split", "group"):
        return False
    return column_key(column) == "label" or 1 < len(set(cells)) < len(cells)
