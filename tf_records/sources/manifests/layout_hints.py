"""What a table that can't be read as given probably is, told as the flags that would read it."""

import shlex
from itertools import islice

from tf_records.sources.folders.nearby_tables import CaseTable, case_tables, likely_labels
from tf_records.sources.folders.tree import FolderTree
from tf_records.sources.manifests.columns import find_role_columns
from tf_records.sources.manifests.label_cells import ticked
from tf_records.sources.manifests.path_cells import PHOTO_EXTENSION
from tf_records.sources.options import SourceOptions
from tf_records.tables.cells import Link, list_items
from tf_records.tables.table import Table

_SAMPLED_ROWS = 200
_ID_ENDINGS = ("id", "no", "case")


class LayoutHints:
    """Judges a table by its first rows."""

    def __init__(self, table: Table, options: SourceOptions) -> None:
        self._table, self._options = table, options
        self._roles = find_role_columns(table, options)
        rows = [cells for _, cells in islice(table.rows(), _SAMPLED_ROWS)]
        self._cells = {
            index: [cells[index] for cells in rows if cells[index]]
            for index, name in enumerate(table.header)
            if name
        }

    def for_source(self) -> str:
        """A sentence that starts with a space, or nothing."""
        paths = [index for index, cells in self._cells.items() if _mostly_photos(cells)]
        paths = [self._roles["path"]] if "path" in self._roles else paths
        if paths:
            flags = [*self._path_flags(paths), *(self._label_flags() or self._likely_label(paths))]
            return f" It looks like a table of photos: try {' '.join(flags)}." if flags else ""
        ids = self._roles.get("bag_id", next(filter(self._is_unique, self._cells), None))
        if ids is None or not self._is_unique(ids):
            return ""
        if self.beside_its_photos():  # `suggesting_a_folder` names the folder
            return self.for_labels()
        return self._as_labels(ids)

    def for_labels(self) -> str:
        if flags := self._label_flags():
            return f" It has one column a label, so in place of --label_column try {flags[0]}."
        if self._table.other_sheets and not self._options.cases:
            workbook = shlex.quote(str(self._table.path))
            return f" If the labels are on another sheet, try --cases={workbook}."
        return ""

    def is_cases_alone(self) -> bool:
        """Whether it has a row a case, and no column of photos by another name."""
        has_photos = any(
            map(_mostly_photos, (c for i, c in self._cells.items() if i != self._roles["bag_id"]))
        )
        return self._is_unique(self._roles["bag_id"]) and not has_photos

    def lists_photos(self) -> bool:
        return any(map(_mostly_photos, self._cells.values()))

    def has_only_ticks(self, columns: list[int]) -> bool:
        return all(self._is_ticks(index) for index in columns)

    def beside_its_photos(self) -> CaseTable | None:
        """For a table with a row a case, the folder nearby whose contents are named like them."""
        if "bag_id" in self._roles and not self._is_unique(self._roles["bag_id"]):
            return None
        path = self._table.path
        return next(case_tables(FolderTree(path.parent, deepest=2), [path.absolute()]), None)

    def _as_labels(self, id_column: int) -> str:
        flags = ["--source=FOLDER", f"--cases={shlex.quote(str(self._table.path))}"]
        if "bag_id" not in self._roles or self._options.bag_id_column:
            flags.append(self._flag("bag_id_column", id_column))
        if self._table.other_sheets:
            flags.append(f"--cases_sheet={shlex.quote(self._table.sheet or '')}")
        return (
            " It looks like a table with a row a case. If each case's photos are in a folder or "
            f"file named by its id, try {' '.join([*flags, *self._label_flags()])}."
        )

    def _path_flags(self, paths: list[int]) -> list[str]:
        flags = []
        if "bag_id" not in self._roles:
            header = self._table.header
            named = (i for i in self._cells if header[i].casefold().endswith(_ID_ENDINGS))
            flags.append(self._flag("bag_id_column", next(named, paths[0])))
        if "path" not in self._roles:
            flags.append(self._flag("view_columns" if paths[1:] else "path_column", *paths))
        return flags

    def _label_flags(self) -> list[str]:
        taken = {index for role, index in self._roles.items() if role != "label"}
        ticks = [index for index in self._cells if index not in taken and self._is_ticks(index)]
        one_of_several = self._options.label_column and self._roles.get("label") in ticks
        has_label = "label" in self._roles and not one_of_several
        return [self._flag("label_columns", *ticks)] if ticks[1:] and not has_label else []

    def _likely_label(self, paths: list[int]) -> list[str]:
        if "label" in self._roles or self._options.value_column or self._options.cases:
            return []
        taken, header = {*paths, *self._roles.values()}, self._table.header
        others = {header[at]: cells for at, cells in self._cells.items() if at not in taken}
        # An id that has several photos repeats too.
        names = [
            name for name in likely_labels(others) if not name.casefold().endswith(_ID_ENDINGS)
        ]
        return [self._flag("label_column", header.index(name)) for name in names[:1]]

    def _flag(self, name: str, *columns: int) -> str:
        return f"--{name}={shlex.quote(','.join(self._table.header[index] for index in columns))}"

    def _is_ticks(self, index: int) -> bool:
        cells = self._cells[index]
        return bool(cells) and all(ticked(cell) is not None for cell in cells)

    def _is_unique(self, index: int) -> bool:
        return 0 < len(self._cells[index]) * 0.9 <= len(set(self._cells[index]))


def _mostly_photos(cells: list[str]) -> bool:
    names = (
        (cell.target or "") if isinstance(cell, Link) else (list_items(cell) or [cell])[0]
        for cell in cells
    )
    return sum(bool(PHOTO_EXTENSION.search(name)) for name in names) > len(cells) / 2
