"""Labels that a table gives in another form than `dent|crack`: as a list, or a column each."""

from collections.abc import Sequence

from tf_records.bag import LABEL_SEPARATOR, NO_LABELS
from tf_records.errors import InputError
from tf_records.tables.cells import Row, list_items
from tf_records.tables.table import Table, require_column
from tf_records.tables.truth_values import parse_tick


def join_listed_labels(cell: str) -> str:
    """Turns the list `['dent', 'crack']` into `dent|crack`. Any other cell stays as it is."""
    items = list_items(cell)
    if items is None:
        return cell
    return LABEL_SEPARATOR.join(items) or NO_LABELS


class TickColumns:
    """The columns of --label_columns: one for each label, with 1 where it applies."""

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        remedy = "Give --label_columns some of those."
        self.indices = [require_column(table, name, remedy) for name in names]
        self._table = table
        self._has_warned = False

    def label_cell(self, row: Row) -> str:
        """Returns the row's labels in the form `dent|crack`, or "" if every tick is blank."""
        ticks = {index: self._parse(row, index) for index in self.indices if row.cells[index]}
        if not ticks:
            return ""
        mixes_blanks_and_zeros = len(ticks) < len(self.indices) and not all(ticks.values())
        if mixes_blanks_and_zeros and not self._has_warned:
            self._has_warned = True
            self._table.warnings.append(
                f"{self._table.where(row.number)}: a blank among filled label columns counts as 0. "
                "To say that a case's labels are unknown, leave them all blank."
            )
        labels = [self._table.header[index] for index, is_ticked in ticks.items() if is_ticked]
        return LABEL_SEPARATOR.join(labels) or NO_LABELS

    def _parse(self, row: Row, index: int) -> bool:
        """Returns whether a filled cell is ticked. Refuses one that says neither yes nor no."""
        is_ticked = parse_tick(row.cells[index])
        if is_ticked is None:
            raise InputError(
                f"{self._table.cell_name(row.number, index)} is {row.cells[index]!r}. Write 1 "
                "where the label applies and 0 where it does not, or take it out of "
                "--label_columns."
            )
        return is_ticked
