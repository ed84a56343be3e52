"""Keeps rows in a temporary file until the last has come, and their ranks for review are known."""

import json
import tempfile
from collections.abc import Iterator
from typing import Any, Self

from nested_mil_tf.prediction.rows import Prediction, Row, Urgency, ranks
from tf_records.tables.write import Rounded


class RankedRows:
    """Takes all the predictions of a source, and then gives their rows with `review_rank`.

    Use it as a context manager. Only each case's urgency stays in memory.
    """

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile("w+")
        self._urgencies: list[Urgency] = []
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def add(self, prediction: Prediction) -> None:
        """Stores the case's row, as a line of JSON."""
        self._urgencies.append(prediction.urgency)
        stored = {name: _cell_to_json(cell) for name, cell in prediction.row.items()}
        self._file.write(json.dumps(stored) + "\n")

    def __iter__(self) -> Iterator[Row]:
        """Yields the rows in the order in which they were added."""
        self._file.seek(0)
        for line, rank in zip(self._file, ranks(self._urgencies), strict=True):
            row = {name: _cell_from_json(stored) for name, stored in json.loads(line).items()}
            row["review_rank"] = rank
            yield row


def _cell_to_json(cell: Any) -> Any:
    """Returns a cell as JSON can hold it. As a number, a `Rounded` would lose its last zeros."""
    return {"rounded": str(cell)} if isinstance(cell, Rounded) else cell


def _cell_from_json(stored: Any) -> Any:
    """Returns the cell that `_cell_to_json` was given."""
    if not isinstance(stored, dict):
        return stored
    _, _, decimals = stored["rounded"].partition(".")
    return Rounded(float(stored["rounded"]), places=len(decimals))
