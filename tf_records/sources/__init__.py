"""Readers that turn a user's data into bags, one reader a format."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tf_records.bag import Column, Source
from tf_records.sources.options import SourceOptions

if TYPE_CHECKING:
    from tf_records.tables.memory_table import MemoryTable

__all__ = ["SourceOptions", "read_source"]


def read_source(
    source: "str | MemoryTable",
    options: SourceOptions | None = None,
    *,
    need_labels: bool = True,
    columns: Sequence[Column] | None = None,
    views: Sequence[str] | None = None,
) -> Source:
    """Recognises what `source` is, a path or `tfds:NAME`, and reads it.

    Without `need_labels`, as for prediction, every bag is read whether or not it has a label.
    `columns` and `views` are then the model's: those columns are read, with their kinds, and a
    photo named after one of the views is tagged with it.
    No photo is decoded or checked. A mistake in the data raises `InputError`.
    """
    # Imported here so that importing the options loads no reader.
    from tf_records.sources.formats import read_any_format

    return read_any_format(source, options or SourceOptions(), need_labels, columns, views)
