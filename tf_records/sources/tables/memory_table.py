"""A table that a program holds, whose cells may be photos themselves."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class Upload(NamedTuple):
    """A photo's bytes. Its name is only shown, and never opened."""

    name: str
    content: bytes


@dataclass(frozen=True, eq=False)
class MemoryTable:
    """As a path it is its name, so that its own paths start from the current folder."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]] = field(repr=False)
    """A cell is None, a plain value, a path, bytes, a PIL image, an `Upload` or a list of them."""
    types: Mapping[str, str] = field(default_factory=dict)
    """int, float or bool, for the columns that are not text."""

    def __fspath__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name

    def plain_rows(self, uploads: dict[str, Upload]) -> list[list[Any]]:
        """Each photo joins `uploads`, and its key there stands in for it."""

        def plain(value: Any) -> Any:
            if hasattr(value, "getexif"):
                value = Upload(f"photo {len(uploads) + 1}", _as_png(value))
            elif isinstance(value, bytes | bytearray | memoryview):
                value = Upload(f"photo {len(uploads) + 1}", bytes(value))
            if isinstance(value, Upload):
                uploads[stand_in := f"<{len(uploads)}>"] = value
                return stand_in
            value = value.tolist() if hasattr(value, "tolist") else value
            return list(map(plain, value)) if isinstance(value, list | tuple) else value

        return [list(map(plain, row)) for row in self.rows]


def held(given: Any, name: str = "the DataFrame") -> "str | MemoryTable":
    """A path as text, or a DataFrame as a table."""
    if isinstance(given, str | MemoryTable):
        return given
    if isinstance(given, os.PathLike):
        return os.fspath(given)
    import pandas as pd

    if not isinstance(given, pd.DataFrame):
        raise TypeError(f"A table is a path or a DataFrame, not a {type(given).__name__}.")
    if any(own is not None and own not in given.columns for own in given.index.names):
        given = given.reset_index()
    kinds = {"integer": "int", "floating": "float", "boolean": "bool"}
    types = {
        str(column): kinds.get(pd.api.types.infer_dtype(cells.dropna().tolist()), "str")
        for column, cells in given.items()
    }
    cells = given.astype(object).where(given.notna(), None)
    return MemoryTable(name, list(map(str, given.columns)), cells.to_numpy().tolist(), types)


def located(table: "str | MemoryTable") -> "Path | MemoryTable":
    return table if isinstance(table, MemoryTable) else Path(table).expanduser()


def _as_png(image: Any) -> bytes:
    """Without loss, and with what says how it is turned and coloured."""
    content = io.BytesIO()
    kept = image if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else None
    profile = kept and image.info.get("icc_profile")
    (kept or image.convert("RGB")).save(
        content, "PNG", compress_level=1, exif=image.getexif(), icc_profile=profile
    )
    return content.getvalue()
