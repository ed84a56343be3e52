"""Rows that wait in a temporary file until the last has come, and their ranks are known."""

import json
import tempfile
from collections.abc import Iterator
from typing import Any, Self

from nested_mil_tf.prediction.rows import Prediction, Row, Urgency, ranks
from tf_records.tables.write import Rounded


class RankedRows:
    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile("w+")
        self._urgencies: list[Urgency] = []
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def add(self, prediction: Prediction) -> None:
        self._urgencies.append(prediction.urgency)
        row = {
            n: [str(own)] if isinstance(own, Rounded) else own for n, own in prediction.row.items()
        }
        self._file.write(json.dumps(row) + "\n")

    def __iter__(self) -> Iterator[Row]:
        self._file.seek(0)
        for line, rank in zip(self._file, ranks(self._urgencies), strict=True):
            yield {name: _cell(own) for name, own in json.loads(line).items()} | {
                "review_rank": rank
            }


def _cell(stored: Any) -> Any:
    if isinstance(stored, list):
        return Rounded(float(stored[0]), len(stored[0].partition(".")[2]))
    return stored
