"""A manifest that a program holds, whose cells may be photos themselves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from tf_records.bag import Photo, Source
from tf_records.sources.file_formats import read_table
from tf_records.sources.options import SourceOptions
from tf_records.sources.tables.cells import cell_text
from tf_records.sources.tables.table import Table, column_key


class Upload(NamedTuple):
    """A photo's bytes. Its name is only shown, and never opened."""

    name: str
    content: bytes


@dataclass(frozen=True)
class MemoryTable:
    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    """A cell is None, a plain value, a path from the current folder, bytes or an `Upload`."""


def read_memory_table(held: MemoryTable, options: SourceOptions, need_labels: bool) -> Source:
    uploads: dict[str, Upload] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        if isinstance(value, bytes | bytearray | memoryview):
            value = Upload(f"photo {len(uploads) + 1}", bytes(value))
        if not isinstance(value, Upload):
            return value
        uploads[stand_in := f"<{len(uploads)}>"] = value
        return stand_in

    def with_content(photo: Photo) -> Photo:
        upload = uploads.get(photo.name)
        return replace(photo, name=upload.name, content=upload.content) if upload else photo

    cells = ([cell_text(plain(value)) for value in row] for row in held.rows)
    header = [name.strip() for name in held.header]
    rows = [(0, header), *(row for row in enumerate(cells, 1) if any(row[1]))]
    table = Table(Path(held.name), lambda: rows, header, 0, frozenset(map(column_key, header)))
    source = read_table(table, options, need_labels)
    if not uploads:
        return source
    bags = [replace(bag, photos=tuple(map(with_content, bag.photos))) for bag in source.bags]
    return replace(source, bags=bags)
