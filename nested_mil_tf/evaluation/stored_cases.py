"""Stored bags as a model takes them."""

from dataclasses import replace

from nested_mil_tf.serving.answers import check_fits
from nested_mil_tf.serving.interface import Interface
from tf_records.bag import Bag
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.sources.names import listing
from tf_records.sources.table import column_key


def check_records(interface: Interface, records: Records) -> None:
    """Refuses records that lack the model's features or columns."""
    interface.instances.check_features(records.description.feature_names, records.folder)
    stored = {column_key(column.name) for column in records.description.columns}
    if lacking := [own.name for own in interface.columns if column_key(own.name) not in stored]:
        raise InputError(
            f"{records.folder} lacks the model's input columns {listing(lacking)}. Name them in "
            "--input_columns, and run `records` again."
        )


def with_model_columns(records: Records, bag: int, interface: Interface) -> Bag:
    """Under the model's spelling of their names."""
    cells = {column_key(name): cell for name, cell in records.entries[bag].columns.items()}
    keys = {column.name: column_key(column.name) for column in interface.columns}
    columns = {name: cells[key] for name, key in keys.items() if key in cells}
    return replace(records.read(bag), columns=columns)


def case_of(records: Records, bag: int, interface: Interface) -> Bag:
    """Refuses one that won't fit."""
    case = with_model_columns(records, bag, interface)
    check_fits(case, interface)
    return case
