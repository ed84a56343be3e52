"""A table that a program holds, whose cells may be photos themselves."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tf_records.tables.cells import NotANumber


class Upload(NamedTuple):
    """A photo's bytes, PIL image or pixels. Its name is only shown, and never opened."""

    name: str
    content: Any


@dataclass(frozen=True, eq=False)
class MemoryTable:
    """As a path it is its name, so that its own paths start from the current folder."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]] = field(repr=False)
    """A cell is None, a plain value, a path, a photo itself, an `Upload` or a list of them."""
    types: Mapping[str, str] = field(default_factory=dict)
    """int, float or bool, for the columns that are not text."""

    def __fspath__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name


def held(given: Any, name: str = "the DataFrame") -> "str | MemoryTable":
    """Returns a path as text, and a frame of pandas, Polars or Arrow as a table."""
    if isinstance(given, str | MemoryTable):
        return given
    if isinstance(given, os.PathLike):
        return os.fspath(given)
    import pandas as pd

    columns = _pandas_columns(given) if isinstance(given, pd.DataFrame) else _other_columns(given)
    kinds = {"integer": "int", "floating": "float", "boolean": "bool"}
    types = {}
    for column, cells in columns:
        filled = [cell for cell in cells if not isinstance(cell, NotANumber | None)]
        types[column] = kinds.get(pd.api.types.infer_dtype(filled), "str")
    rows = list(zip(*(cells for _, cells in columns), strict=True))
    return MemoryTable(name, [column for column, _ in columns], rows, types)


def _pandas_columns(frame: Any) -> list[tuple[str, Sequence[Any]]]:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    columns: list[tuple[str, Sequence[Any]]] = []
    for name, series in frame.items():
        cells = list(series.array)
        for position in series.isna().to_numpy().nonzero()[0]:
            cells[position] = None if cells[position] is None else NotANumber()
        columns.append((str(name), cells))
    return columns


def _other_columns(given: Any) -> list[tuple[str, Sequence[Any]]]:
    import narwhals as nw

    frame = nw.from_native(given, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            f"A table is a path, or a frame of pandas, Polars or Arrow, and not a "
            f"{type(given).__name__}."
        )
    columns: list[tuple[str, Sequence[Any]]] = []
    for series in frame.iter_columns():
        innermost = series.dtype
        while isinstance(innermost, nw.List | nw.Array):
            innermost = innermost.inner  # type: ignore[assignment]
        # As Python's numbers, pixels would fill the memory, and a float32 would gain stray digits.
        is_array = innermost.is_numeric() and series.dtype.is_nested()
        as_numpy = is_array or innermost == nw.Float32
        columns.append((series.name, list(series.to_numpy()) if as_numpy else series.to_list()))
    return columns


def located(table: "str | MemoryTable") -> "Path | MemoryTable":
    return table if isinstance(table, MemoryTable) else Path(table).expanduser()
