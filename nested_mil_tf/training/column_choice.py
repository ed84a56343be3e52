"""Which of the records' input columns a run uses."""

from dataclasses import replace

from nested_mil_tf.options import TrainOptions
from tf_records.errors import InputError
from tf_records.inspection.target_leakage import giveaway_message, giveaways, with_only
from tf_records.records import Records
from tf_records.sources.names import listing
from tf_records.tables.table import column_key


def without_ignored(records: Records, options: TrainOptions) -> Records:
    if not (ignored := _named(records, options, "ignore_columns")):
        return records
    columns = [column for column in records.description.columns if column.name not in ignored]
    used = with_only(records, columns)
    if not columns:  # A case that had columns alone now has nothing to learn from.
        used.entries = [
            entry if entry.counts else replace(entry, labels=None, value=None)
            for entry in records.entries
        ]
    return used


def check_columns(records: Records, options: TrainOptions) -> None:
    """Takes the records `without_ignored`."""
    kept = _named(records, options, "keep_columns")
    if leaking := [name for name in giveaways(records) if name not in kept]:
        raise InputError(giveaway_message(leaking))


def _named(records: Records, options: TrainOptions, flag: str) -> list[str]:
    names = {column_key(column.name): column.name for column in records.description.columns}
    given = getattr(options, flag) or ()
    if unknown := [name for name in given if column_key(name) not in names]:
        raise InputError(
            f"--{flag} names {listing(unknown)}, and the input columns in use are: "
            f"{listing(list(names.values())) or 'none'}. Correct the name, or remove it."
        )
    return [names[column_key(name)] for name in given]
