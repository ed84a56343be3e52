"""Reading a source for a model, and telling the user how it was read."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from tf_records.bag import Source
from tf_records.sources import SourceOptions, read_source
from tf_records.sources.options import ReadingOptions
from tf_records.sources.remembered_flags import fitting_flags
from tf_records.tables.memory_table import MemoryTable, located

if TYPE_CHECKING:
    from nested_mil_tf.inference.interface import Interface

_log = logging.getLogger(__name__)


def read_for(
    interface: "Interface", source: str | MemoryTable, options: SourceOptions | None
) -> Source:
    """Reads new cases as the model's records were read, as far as their flags fit the source."""
    given, targets = options or SourceOptions(), interface.targets
    remembered = fitting_flags(located(source), given, interface.table_formats)
    reading = ReadingOptions.of(given).implying(**remembered)
    # A table of features may hold the targets' columns too.
    labels = [own.name for own in targets if own.name and not own.value_name]
    reading = reading.implying(
        group_column=interface.group_column,
        label_column=None if reading.label_columns else labels,
        value_column=[own.value_name for own in targets if own.value_name],
    )
    unused = (*interface.role_columns, *interface.ignored_columns, interface.date_column or "")
    reading = replace(reading, feature_names=tuple(interface.feature_names), unused_columns=unused)
    return read_source(
        source, reading, need_labels=False, columns=interface.columns, views=interface.sub_bags
    )


def announced(source: Source) -> Source:
    for note in source.notes:
        _log.info("%s", note)
    for warning in source.warnings:
        _log.warning("%s", warning)
    return source
