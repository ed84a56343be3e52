"""Labels that a table gives in another form than `dent|crack`."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence

from tf_records.bag import LABEL_SEPARATOR, NO_LABELS
from tf_records.errors import InputError
from tf_records.sources.label_values import number_in
from tf_records.sources.manifests.columns import require_column
from tf_records.sources.names import listing
from tf_records.tables.cells import Row, list_items
from tf_records.tables.table import Table
from tf_records.tables.typed_truths import TRUTH_DIGITS

_TICKS = TRUTH_DIGITS | {"x": "1", "✓": "1", "✔": "1", "-": "0"}
_JOINERS = (r"\s*[,;/+&\n]\s*|\s+and\s+", r"[\s,;/+&]+")


def ticked(cell: str) -> bool | None:
    """None for a cell that says neither yes nor no."""
    word = re.sub(r"[.,]0+$", "", cell.casefold())
    return _TICKS[word] == "1" if word in _TICKS else None


def joined_labels(cell: str) -> str:
    """Turns the list `['dent', 'crack']` into `dent|crack`; any other cell stays."""
    items = list_items(cell)
    return cell if items is None else LABEL_SEPARATOR.join(items) or NO_LABELS


class LabelColumns:
    """One column a label, with 1 where it applies."""

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        self._table = table
        self.columns = [
            require_column(table, name, "Give --label_columns some of those.") for name in names
        ]
        self._warned = False

    def label(self, row: Row) -> str:
        """The row's labels as one cell would give them. All blank means unknown."""
        number, cells = row
        answers = {index: ticked(cells[index]) for index in self.columns if cells[index]}
        for index, answer in answers.items():
            if answer is None:
                raise InputError(
                    f"{self._table.cell_name(number, index)} is {cells[index]!r}. Write 1 where "
                    "the label applies and 0 where it does not, or take it out of --label_columns."
                )
        if len(answers) < len(self.columns) and False in answers.values() and not self._warned:
            self._warned = True
            self._table.warnings.append(
                f"{self._table.where(number)}: a blank among filled label columns counts as 0. "
                "To say that a case's labels are unknown, leave them all blank."
            )
        names = [self._table.header[index] for index, answer in answers.items() if answer]
        return LABEL_SEPARATOR.join(names) or (NO_LABELS if answers else "")


def joined_label_warnings(labels: Collection[str]) -> Iterator[str]:
    """For classes such as `dent crack` beside `dent` and `crack`."""
    known = {label.casefold(): label for label in labels}
    joined = {label: parts for label in labels if (parts := _parts(label, known))}
    if joined:
        parts = next(iter(joined.values()))
        yield (
            f"Labels that look like two or more labels, and are each read as one class: "
            f"{listing(joined)}. If they are several, separate them with {LABEL_SEPARATOR!r}, as "
            f"in {LABEL_SEPARATOR.join(parts)!r}."
        )


def _parts(label: str, known: dict[str, str]) -> list[str]:
    for joiner in _JOINERS:
        parts = [part for part in re.split(joiner, label.casefold()) if part]
        found = [part in known for part in parts]
        # A comma or semicolon is sign enough that one known part will do.
        if len(set(parts)) > 1 and (all(found) or (any(found) and re.search("[,;]", label))):
            return [known.get(part, part) for part in parts]
    return []


def lookalike_warnings(kind: str, names: Collection[str]) -> Iterator[str]:
    """For labels or views such as `dent.` beside `dent`, or `007` beside `7`."""
    first: dict[str, str] = {}
    for name in names:
        key = unicodedata.normalize("NFKC", name).casefold().strip(".,;:!'\"")
        if (number := number_in(key)) is not None:
            key = str(number.normalize())
        if first.setdefault(key, name) != name:
            yield (
                f"The {kind}s {first[key]!r} and {name!r} look alike, and are read as two. If "
                "they are one, spell them alike."
            )
