"""Reads Parquet and JSON Lines files as rows of cells. Their column names are row 0."""

import json
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

from tf_records import limits
from tf_records.errors import InputError
from tf_records.tables.cells import Row, cell_text
from tf_records.tables.memory_table import Upload
from tf_records.tables.photo_cells import CellMaker
from tf_records.user_files import check_size, parsing, reading

_PARQUET_BATCH_ROWS = 64  # Few, since a row may hold photos.


def parquet_rows(path: Path, uploads: dict[str, Upload]) -> Generator[Row]:
    """Yields the file's rows. The photos that it holds join `uploads` as they are passed."""
    # Slow to import, and few sources need them. The first lets Arrow read periods and intervals.
    import pandas.core.arrays.arrow.extension_types  # noqa: F401
    import pyarrow.parquet

    remedy = "Save the table again, as one Parquet file or as CSV."
    with (
        parsing(path, "Parquet", remedy),
        reading(path, limits.MAX_TABLE_BYTES),
        path.open("rb") as stream,
    ):
        file = pyarrow.parquet.ParquetFile(stream)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        unpacked_size = sum(group.total_byte_size for group in groups)
        check_size(f"{path}, unpacked,", unpacked_size, limits.MAX_TABLE_BYTES)
        # pandas saves an index without a name as __index_level_0__.
        names = file.schema_arrow.names
        yield Row(0, ["" if name.startswith("__index_level_") else name.strip() for name in names])

        maker = CellMaker(uploads, bytes_may_be_paths=True)
        number = 0
        for batch in file.iter_batches(batch_size=_PARQUET_BATCH_ROWS):
            for values in zip(*map(_python_values, batch.columns), strict=True):
                number += 1
                cells = list(map(maker.cell, values))
                if any(cells):
                    yield Row(number, cells)


def _python_values(column: Any) -> Iterable[Any]:
    """Returns the values of an Arrow array, in the types that a pandas DataFrame would give."""
    import pyarrow

    if pyarrow.types.is_float32(column.type):  # As Python's floats they would gain stray digits.
        return column.to_numpy(zero_copy_only=False)
    if getattr(column.type, "extension_name", "").startswith("pandas."):
        return column.to_pandas().astype(object).where(column.is_valid().to_pylist(), None)
    if pyarrow.types.is_nested(column.type):
        return (scalar.as_py() for scalar in column)  # one photo's pixels at a time
    return column.to_pylist()


def json_lines_names(path: Path, codec: str) -> list[str]:
    """Returns every key that any line of the file has, in the order that they first appear."""
    return list(dict.fromkeys(name for _, record in _json_objects(path, codec) for name in record))


def json_lines_rows(path: Path, codec: str, names: list[str]) -> Generator[Row]:
    """Yields the `names` as a header, and then each line's values for them."""
    if names:
        yield Row(0, [name.strip() for name in names])
    for number, record in _json_objects(path, codec):
        cells = [cell_text(record.get(name)) for name in names]
        if any(cells):
            yield Row(number, cells)


def _json_objects(path: Path, codec: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the number and the object of each line that is not blank."""
    remedy = 'Write one object a line, such as {"bag_id": "007", "path": "a.jpg"}.'
    with reading(path, limits.MAX_TABLE_BYTES), path.open(encoding=codec) as file:
        for number, line in enumerate(file, start=1):
            text = line.removeprefix("\ufeff").strip()
            if not text:
                continue
            with parsing(f"{path.name}, row {number}", "JSON", remedy):
                record = json.loads(text)
            if not isinstance(record, dict):
                raise InputError(f"{path.name}, row {number} is not an object. {remedy}")
            yield number, record
