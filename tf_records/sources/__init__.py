"""Readers that turn a user's data into bags, one reader a format."""

from tf_records.bag import Source
from tf_records.sources.options import SourceOptions

__all__ = ["SourceOptions", "read_source"]


def read_source(
    source: str, options: SourceOptions | None = None, *, need_labels: bool = True
) -> Source:
    """Recognises what `source` is, a path or `tfds:NAME`, and reads it.

    Without `need_labels`, as for prediction, every bag is read whether or not it has a label.
    No photo is decoded or checked. A mistake in the data raises `InputError`.
    """
    # Imported here so that importing the options loads no reader.
    from tf_records.sources.formats import read_any_format

    return read_any_format(source, options or SourceOptions(), need_labels)
