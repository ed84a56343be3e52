"""Finds the columns that a user has added to a table of predictions, so that they are not lost.

The table may be any model's, by any release, so its targets and classes are not known. Most
columns are told by their names. A class's probability may have any name after `p_`, so those
columns are told by their places and their cells.
"""

import csv
import io
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby, islice

from nested_mil_tf.tasks import TASKS, Task
from nested_mil_tf.tasks.labels import PROBABILITY_PLACES, PROBABILITY_PREFIX
from tf_records import storage
from tf_records.bag import LABEL_SEPARATOR
from tf_records.limits import MEGABYTE
from tf_records.tables.cells import cell_text

_Cells = Mapping[str, str]
"""One row's cells, by the names of their columns."""

# The columns of any release that are about the whole case. A new one in rows.py belongs here too.
_CASE_COLUMNS = (
    "review",
    "review_reason",
    "review_targets",
    "review_rank",
    "spot_check",
    "label_next",
    "reused_from",
    "ask_for",
    "status",
    "photos_used",
    "photos_rejected",
    "model_id",
)
# `review` comes after the id, and after at least two columns of an answer.
_EARLIEST_REVIEW_POSITION = 3
# A model fills a column in every answered row, so the first rows are enough to tell.
_ROWS_TO_READ = 1000
_BYTES_TO_READ = MEGABYTE
_ROUNDING_TOLERANCE = 1e-4


def is_table_of_predictions(header: Sequence[str]) -> bool:
    """Whether a header starts as `predict` starts one, whatever may have been added since."""
    return header[0] == "bag_id" and "review" in header[_EARLIEST_REVIEW_POSITION:]


def added_columns(path: str, header: Sequence[str]) -> list[str]:
    """Returns the columns of the table at `path` that no model could have written there."""
    targets = _find_targets(header)
    added = [name for name in header[1:] if not _is_known_name(name, targets)]
    added += [name for name, count in Counter(header).items() if count > 1]

    known_columns = [name for name in header if name not in added]
    rows = [dict(zip(header, row, strict=False)) for row in _read_first_rows(path)]
    for prefix in dict.fromkeys(prefix for prefix, _ in targets):
        added += _false_probabilities(prefix, known_columns, rows)
    return added


def _find_targets(header: Sequence[str]) -> list[tuple[str, type[Task]]]:
    """Returns each target's prefix, such as "price." or "", with each task that it may have.

    A target is recognised by the second of its answer columns, such as `value_low`. The first, such
    as `value`, is a name that a user might add too. Tasks that share that column give a pair each.
    """
    targets = []
    for task in TASKS.values():
        second_column = task.answer_columns[1]
        for name in header:
            if name == second_column or name.endswith(f".{second_column}"):
                targets.append((name.removesuffix(second_column), task))
    return targets


def _is_known_name(name: str, targets: Sequence[tuple[str, type[Task]]]) -> bool:
    """Whether `predict` may write a column of this name, for these prefixes and tasks."""
    if name in _CASE_COLUMNS:
        return True
    return any(
        name.startswith(prefix) and task.has_column(name.removeprefix(prefix))
        for prefix, task in targets
    )


def _false_probabilities(prefix: str, columns: Sequence[str], rows: Sequence[_Cells]) -> list[str]:
    """Returns the columns that are named as probabilities of the target at `prefix`, but are not.

    `predict` writes a target's probabilities side by side, so a column outside the longest unbroken
    stretch of such names is the user's. So is any with a cell that no model could have written.
    """

    def is_named_as_probability(name: str) -> bool:
        return name.startswith(prefix + PROBABILITY_PREFIX)

    stretches = [
        list(stretch) for is_named, stretch in groupby(columns, is_named_as_probability) if is_named
    ]
    if not stretches:
        return []
    longest_stretch = max(stretches, key=len)
    real = set(longest_stretch)
    for row in rows:
        real = _possible_probabilities(prefix, real, row)
    return [name for name in filter(is_named_as_probability, columns) if name not in real]


def _possible_probabilities(prefix: str, columns: set[str], row: _Cells) -> set[str]:
    """Returns those of a target's `columns` in which a model could have written this row's cell."""
    if not row.get(f"{prefix}confidence"):  # The case has no answer.
        return {name for name in columns if not row.get(name)}
    probabilities = {
        name: float(row[name]) for name in columns if _is_probability(row.get(name, ""))
    }
    if not _is_probability(row[f"{prefix}confidence"]):
        return set(probabilities)

    # In every task, a class that is given has a probability of at least the confidence, and any
    # other has at most 1 - confidence.
    confidence = float(row[f"{prefix}confidence"])
    labels = row.get(f"{prefix}label", "").split(LABEL_SEPARATOR)
    given = {prefix + PROBABILITY_PREFIX + label for label in labels}
    if not all(probabilities.get(name, -1) >= confidence for name in given):
        # The label has been respelt or corrected, so it does not tell which classes were given.
        return set(probabilities)
    most_if_not_given = 1 - confidence + _ROUNDING_TOLERANCE
    return given | {name for name, value in probabilities.items() if value <= most_if_not_given}


def _is_probability(cell: str) -> bool:
    """Whether a cell is a number from 0 to 1, with no more decimals than `predict` writes.

    It may have fewer, since a spreadsheet drops the last zeros when it saves the table.
    """
    try:
        number = float(cell)
    except ValueError:
        return False
    return 0 <= number <= 1 and math.isclose(number, round(number, PROBABILITY_PLACES))


def _read_first_rows(path: str) -> list[list[str]]:
    """Returns the first rows under the header of a CSV file, or of a workbook's first sheet."""
    if path.lower().endswith(".xlsx"):
        import openpyxl  # It is slow to import.

        book = openpyxl.load_workbook(io.BytesIO(storage.read_bytes(path)), read_only=True)
        rows = book.worksheets[0].iter_rows(min_row=2, values_only=True)
        return [list(map(cell_text, row)) for row in islice(rows, _ROWS_TO_READ)]
    start = storage.read_range(path, 0, _BYTES_TO_READ)
    csv.field_size_limit(max(csv.field_size_limit(), _BYTES_TO_READ))
    lines = list(csv.reader(io.StringIO(start.decode(errors="replace"), newline="")))
    if len(start) == _BYTES_TO_READ:
        lines.pop()  # It may have been cut.
    return lines[1 : 1 + _ROWS_TO_READ]
