"""A table that a program holds, such as a DataFrame or a request. Its cells may be photos."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tf_records.addresses import Address
from tf_records.tables.cells import NotANumber
from tf_records.tables.fetched_tables import fetched_table

# The name of the Python type for each result of pandas' `infer_dtype`.
_PYTHON_TYPES = {"integer": "int", "floating": "float", "boolean": "bool"}


class Upload(NamedTuple):
    """A photo's bytes, PIL image or pixels. Its name is only shown, and never opened."""

    name: str
    content: Any


@dataclass(frozen=True, eq=False)
class MemoryTable:
    """A header and rows of Python values.

    Used as a path it gives its name, so the paths in its cells start from the current folder.
    """

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]] = field(repr=False)
    """A cell is None, a plain value, a path, a photo itself, an `Upload` or a list of them."""
    types: Mapping[str, str] = field(default_factory=dict)
    """The type of each column's values, by name: int, float, bool or str."""

    def __fspath__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name


class _FrameColumn(NamedTuple):
    """One column of a DataFrame."""

    name: str
    values: Sequence[Any]


def as_table_source(given: Any, name: str = "the DataFrame") -> str | MemoryTable:
    """Returns a path as text, and a frame of pandas, Polars or Arrow as a table called `name`."""
    if isinstance(given, str | MemoryTable):
        return given
    if isinstance(given, os.PathLike):
        return os.fspath(given)
    import pandas as pd

    is_pandas = isinstance(given, pd.DataFrame)
    columns = _pandas_columns(given) if is_pandas else _narwhals_columns(given)
    types = {}
    for column in columns:
        filled = [value for value in column.values if not isinstance(value, NotANumber | None)]
        types[column.name] = _PYTHON_TYPES.get(pd.api.types.infer_dtype(filled), "str")
    rows = list(zip(*(column.values for column in columns), strict=True))
    return MemoryTable(name, [column.name for column in columns], rows, types)


def expand_path(source: str | MemoryTable) -> Path | MemoryTable:
    """Returns a path as a `Path` with any ~ expanded, and a table in memory as it is.

    For an `Address` it returns the path of the table's copy.
    """
    if isinstance(source, Address):
        return fetched_table(source)
    return source if isinstance(source, MemoryTable) else Path(source).expanduser()


def _pandas_columns(frame: Any) -> list[_FrameColumn]:
    """Returns a pandas frame's columns, with any named index, and `NotANumber` for each NaN."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    columns = []
    for name, series in frame.items():
        values = list(series.array)
        for position in series.isna().to_numpy().nonzero()[0]:
            if values[position] is not None:
                values[position] = NotANumber()
        columns.append(_FrameColumn(str(name), values))
    return columns


def _narwhals_columns(given: Any) -> list[_FrameColumn]:
    """Returns the columns of any frame that narwhals knows. Raises TypeError for anything else."""
    import narwhals as nw

    frame = nw.from_native(given, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            f"A table is a path, or a frame of pandas, Polars or Arrow, and not a "
            f"{type(given).__name__}."
        )
    columns = []
    for series in frame.iter_columns():
        innermost = series.dtype
        while isinstance(innermost, nw.List | nw.Array):
            innermost = innermost.inner  # type: ignore[assignment]
        # As Python's numbers, pixels would fill the memory, and a float32 would gain stray digits.
        holds_arrays = innermost.is_numeric() and series.dtype.is_nested()
        if holds_arrays or innermost == nw.Float32:
            columns.append(_FrameColumn(series.name, list(series.to_numpy())))
        else:
            columns.append(_FrameColumn(series.name, series.to_list()))
    return columns
