"""In prediction and in an append, the model or the records say which columns to read, and how."""

from collections.abc import Sequence
from dataclasses import replace

from tf_records.bag import Column
from tf_records.errors import InputError
from tf_records.sources.names import listing
from tf_records.sources.options import ReadingOptions, SourceOptions
from tf_records.tables.column_kinds import stated_kinds
from tf_records.tables.table import column_key


def with_model_columns(
    options: SourceOptions, columns: Sequence[Column], *others: Column | None
) -> ReadingOptions:
    """Options that read these columns. Those given may repeat them, and no more.

    The `others` are no inputs, but are settled too.
    """
    names = tuple(column.name for column in columns)
    given = options.input_columns
    if given and set(map(column_key, given)) != set(map(column_key, names)):
        raise InputError(
            f"--input_columns names {listing(given, 20)}, but the model was trained with "
            f"{listing(names, 20) or 'no column'}. Leave the flag out: the model knows its own."
        )
    known = (*columns, *filter(None, others))
    options = replace(ReadingOptions.of(options), input_columns=names, known_columns=known)
    stated = stated_kinds(options)
    for column in columns:
        if (kind := stated.get(column_key(column.name), column).kind) != column.kind:
            raise InputError(
                f"--column_kinds makes {column.name!r} a {kind}, but the model was trained with it "
                f"as a {column.kind}. Leave the flag out, or train again."
            )
    return options
