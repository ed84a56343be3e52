"""Parquet and JSON Lines files as rows of cells. Their column names are row 0."""

import json
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from tf_records import limits
from tf_records.errors import InputError
from tf_records.sources.files import check_size, parsing, reading
from tf_records.sources.tables.cells import Row, cell_text


def parquet_rows(path: Path) -> Generator[Row]:
    import pyarrow.parquet  # slow to import, and few sources need it

    remedy = "Save the table again, as one Parquet file or as CSV."
    with (
        parsing(path, "Parquet", remedy),
        reading(path, limits.MAX_TABLE_BYTES),
        path.open("rb") as stream,
    ):
        file = pyarrow.parquet.ParquetFile(stream)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        unpacked = sum(group.total_byte_size for group in groups)
        check_size(f"{path}, unpacked,", unpacked, limits.MAX_TABLE_BYTES)
        names = file.schema_arrow.names
        yield 0, ["" if name.startswith("__index_level_") else name.strip() for name in names]
        rows = (
            values
            for batch in file.iter_batches(batch_size=1024)
            for values in zip(*(column.to_pylist() for column in batch.columns), strict=True)
        )
        for number, values in enumerate(rows, start=1):
            if any(cells := list(map(cell_text, values))):
                yield number, cells


def json_lines_names(path: Path, codec: str) -> list[str]:
    return list(dict.fromkeys(name for _, record in _records(path, codec) for name in record))


def json_lines_rows(path: Path, codec: str, names: list[str]) -> Generator[Row]:
    if names:
        yield 0, [name.strip() for name in names]
    for number, record in _records(path, codec):
        if any(cells := [cell_text(record.get(name)) for name in names]):
            yield number, cells


def _records(path: Path, codec: str) -> Iterator[tuple[int, dict[str, Any]]]:
    remedy = 'Write one object a line, such as {"bag_id": "007", "path": "a.jpg"}.'
    with reading(path, limits.MAX_TABLE_BYTES), path.open(encoding=codec) as file:
        for number, line in enumerate(file, start=1):
            if text := line.removeprefix("\ufeff").strip():
                with parsing(f"{path.name}, row {number}", "JSON", remedy):
                    record = json.loads(text)
                if not isinstance(record, dict):
                    raise InputError(f"{path.name}, row {number} is not an object. {remedy}")
                yield number, record
