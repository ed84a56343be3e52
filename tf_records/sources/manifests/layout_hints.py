"""Guesses how a table that can't be read as given is laid out, and gives the flags to read it.

A role is a column that the readers know by name: see `columns.py`. A tick is a cell that says yes
or no, such as 1 or 0, as in the columns of --label_columns.
"""

import shlex
from collections.abc import Sequence
from itertools import islice

from tf_records.addresses import without_query
from tf_records.sources.folders.nearby_tables import (
    CaseTable,
    find_case_tables,
    likely_label_columns,
)
from tf_records.sources.folders.tree import FolderTree
from tf_records.sources.manifests.columns import find_role_columns
from tf_records.sources.manifests.path_cells import PHOTO_EXTENSION
from tf_records.sources.plan import ReadPlan
from tf_records.tables.cells import Link, list_items
from tf_records.tables.table import Table, find_column
from tf_records.tables.truth_values import parse_tick

MIN_DISTINCT_SHARE_OF_IDS = 0.9
"""In a table with a row a case, at least this share of the ids differ."""
_SAMPLED_ROWS = 200
_ID_ENDINGS = ("id", "no", "case")


class LayoutHints:
    """Looks at a table's first rows. A hint is "", or a sentence that starts with a space."""

    def __init__(self, table: Table, plan: ReadPlan) -> None:
        self._table = table
        self._options = plan.options
        self._roles = find_role_columns(table, plan.options)
        self._target = plan.target_columns[0]
        self._target_index = None
        if not self._target.tick_columns:
            self._target_index = find_column(table, self._target.name)
        rows = list(islice(table.rows(), _SAMPLED_ROWS))
        self._filled_cells = {
            index: [row.cells[index] for row in rows if row.cells[index]]
            for index, name in enumerate(table.header)
            if name
        }

    def for_source(self) -> str:
        """Returns a hint for a source that lacks its column of ids or of paths.

        It suggests options that would read the table as a list of photos, if a column holds paths.
        Otherwise, if each row is a case, it suggests giving the table as --cases.
        """
        path_columns = [self._roles["path"]] if "path" in self._roles else self._photo_columns()
        if path_columns:
            label_flags = self._tick_flags() or self._label_flags(path_columns)
            flags = [*self._id_and_path_flags(path_columns), *label_flags]
            return f" It looks like a table of photos: try {' '.join(flags)}." if flags else ""
        id_column = self._roles.get("bag_id")
        if id_column is None:
            id_column = next(filter(self._is_distinct, self._filled_cells), None)
        if id_column is None or not self._is_distinct(id_column):
            return ""
        # `suggesting_a_folder` adds that folder to the error, so only the labels need a hint.
        if self.folder_of_its_cases():
            return self.for_labels()
        return self._hint_to_give_it_as_cases(id_column)

    def for_labels(self) -> str:
        """Returns a hint for a table that lacks its column of labels."""
        if flags := self._tick_flags():
            return f" It has one column a label, so in place of --label_column try {flags[0]}."
        if self._table.other_sheets and not self._options.cases:
            workbook = shlex.quote(format(self._table.path))
            return f" If the labels are on another sheet, try --cases={workbook}."
        return ""

    def has_a_row_a_case_and_no_photos(self) -> bool:
        """Whether the ids seldom repeat, and no other column lists photos under any name."""
        id_column = self._roles["bag_id"]
        return self._is_distinct(id_column) and set(self._photo_columns()) <= {id_column}

    def lists_photos(self) -> bool:
        return bool(self._photo_columns())

    def has_only_ticks(self, columns: Sequence[int]) -> bool:
        """Whether all these columns hold nothing but yes and no."""
        return all(self._holds_ticks(index) for index in columns)

    def folder_of_its_cases(self) -> CaseTable | None:
        """Finds a folder nearby whose contents are named like the rows, if each row is a case."""
        if "bag_id" in self._roles and not self._is_distinct(self._roles["bag_id"]):
            return None
        path = self._table.path
        return next(find_case_tables(FolderTree(path.parent, deepest=2), [path.absolute()]), None)

    def _hint_to_give_it_as_cases(self, id_column: int) -> str:
        """Returns the hint for a table with a row a case, whose photos were not found."""
        flags = ["--source=FOLDER", f"--cases={shlex.quote(format(self._table.path))}"]
        if "bag_id" not in self._roles or self._options.bag_id_column:
            flags.append(self._flag("bag_id_column", id_column))
        if self._table.other_sheets:
            flags.append(f"--cases_sheet={shlex.quote(self._table.sheet or '')}")
        return (
            " It looks like a table with a row a case. If each case's photos are in a folder or "
            f"file named by its id, try {' '.join([*flags, *self._tick_flags()])}."
        )

    def _id_and_path_flags(self, path_columns: list[int]) -> list[str]:
        """Returns the flags for whichever of the ids and the paths the table was found to lack."""
        flags = []
        if "bag_id" not in self._roles:
            named_like_ids = filter(self._is_named_like_ids, self._filled_cells)
            flags.append(self._flag("bag_id_column", next(named_like_ids, path_columns[0])))
        if "path" not in self._roles:
            name = "view_columns" if len(path_columns) > 1 else "path_column"
            flags.append(self._flag(name, *path_columns))
        return flags

    def _tick_flags(self) -> list[str]:
        """Returns [--label_columns=...] if two or more columns hold ticks, or else [].

        It is also [] if the table has its column of labels, unless the user named one of the tick
        columns as that.
        """
        taken = set(self._roles.values())
        has_label_column = self._target_index is not None and not self._target.is_amount
        if self._target.is_amount and self._target_index is not None:
            taken.add(self._target_index)
        free_columns = [index for index in self._filled_cells if index not in taken]
        ticks = list(filter(self._holds_ticks, free_columns))
        names_one_of_the_ticks = self._target.is_named and self._target_index in ticks
        if len(ticks) < 2 or (has_label_column and not names_one_of_the_ticks):
            return []
        return [self._flag("label_columns", *ticks)]

    def _label_flags(self, path_columns: list[int]) -> list[str]:
        """Returns [--label_column=...] with the likeliest column, or else [].

        It is also [] if the target was found, is an amount, or may be in the table of --cases.
        """
        if self._target_index is not None or self._target.is_amount or self._options.cases:
            return []
        header = self._table.header
        taken = {*path_columns, *self._roles.values()}
        candidates = {
            header[index]: cells
            for index, cells in self._filled_cells.items()
            # An id that has several photos repeats, as a label does.
            if index not in taken and not self._is_named_like_ids(index)
        }
        names = likely_label_columns(candidates)
        return [self._flag("label_column", header.index(names[0]))] if names else []

    def _flag(self, name: str, *columns: int) -> str:
        """Returns the flag with the names of these columns, quoted for a shell."""
        return f"--{name}={shlex.quote(','.join(self._table.header[index] for index in columns))}"

    def _photo_columns(self) -> list[int]:
        return [index for index, cells in self._filled_cells.items() if _are_mostly_photos(cells)]

    def _holds_ticks(self, index: int) -> bool:
        cells = self._filled_cells[index]
        return bool(cells) and all(parse_tick(cell) is not None for cell in cells)

    def _is_distinct(self, index: int) -> bool:
        """Whether the column's cells seldom repeat, as ids do in a table with a row a case."""
        cells = self._filled_cells[index]
        return bool(cells) and len(set(cells)) >= MIN_DISTINCT_SHARE_OF_IDS * len(cells)

    def _is_named_like_ids(self, index: int) -> bool:
        return self._table.header[index].casefold().endswith(_ID_ENDINGS)


def _are_mostly_photos(cells: list[str]) -> bool:
    """Whether over half of the cells are a photo's path, a link to one, or a list of them."""
    paths = (without_query(_first_path(cell)) for cell in cells)
    photo_cells = list(filter(PHOTO_EXTENSION.search, paths))
    return len(photo_cells) > len(cells) / 2


def _first_path(cell: str) -> str:
    """Returns a link's target, a list's first item, or else the cell itself."""
    if isinstance(cell, Link):
        return cell.target or ""
    items = list_items(cell)
    return items[0] if items else cell
