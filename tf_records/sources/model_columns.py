"""In prediction, the model says which columns to read and as what."""

from collections.abc import Sequence
from dataclasses import replace

from tf_records.bag import Column
from tf_records.errors import InputError
from tf_records.sources.column_kinds import KINDS, StatedKind, stated_kinds
from tf_records.sources.names import listing
from tf_records.sources.options import SourceOptions
from tf_records.sources.table import column_key


def with_model_columns(options: SourceOptions, columns: Sequence[Column]) -> SourceOptions:
    """Options that read the model's columns. Those given may repeat the model, and no more."""
    names = tuple(column.name for column in columns)
    given = options.input_columns
    if given and set(map(column_key, given)) != set(map(column_key, names)):
        raise InputError(
            f"--input_columns names {listing(given, 20)}, but the model was trained with "
            f"{listing(names, 20) or 'no column'}. Leave the flag out: the model knows its own."
        )
    options = replace(options, input_columns=names)
    stated, kinds = stated_kinds(options), []
    for column in columns:
        kind, convention = stated.get(column_key(column.name), StatedKind(column.kind))
        if kind != column.kind:
            raise InputError(
                f"--column_kinds makes {column.name!r} a {kind}, but the model was trained with it "
                f"as a {column.kind}. Leave the flag out, or train again."
            )
        if convention is None:
            convention = {"number": column.decimal_comma, "date": column.day_first}.get(kind)
        word = next(word for word in KINDS if KINDS[word] == (kind, convention))
        kinds.append(f"{column.name}:{word}")
    return replace(options, column_kinds=tuple(kinds))
