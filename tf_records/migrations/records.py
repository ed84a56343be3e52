"""Converts records.json and the indexes of versions 1 to 3 as they are read.

The shards have not changed, and an old index stays on disk as it is, even after an append.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from tf_records import storage
from tf_records.migrations.descriptions import Json, schema_json
from tf_records.schema import RecordsInfo, role_columns, table_formats


@dataclass
class _Labels:
    """The labels in a line of an old index."""

    labels: list[str] | None
    unsure_labels: list[str]


def records_json(stored: Json, path: str, first_index_path: str) -> Json:
    """Returns today's content of records.json for the `stored` content of the file at `path`.

    The old file was the latest description, with those before each append under "earlier".
    """
    version = stored["format_version"]
    try:
        descriptions = [*stored.get("earlier", ()), stored]
        if version == 2:
            descriptions = list(map(_without_default_conventions, descriptions))
        if version < 3:
            declared = _classes_without_cases(descriptions[0], first_index_path)
            descriptions = [{"declared_classes": declared} | old for old in descriptions]
        revisions = [
            _revision_json(descriptions[: number + 1], version)
            for number in range(len(descriptions))
        ]
    except (AttributeError, KeyError, TypeError) as error:
        raise storage.damaged(path, repr(error)) from error
    return {"format_version": version, "revisions": revisions}


def entries_json(path: str, target_names: Sequence[str]) -> list[Json]:
    """Returns the lines of the old index at `path` as today's.

    A line held the first target as "labels" or "value", and the others by name under "further".
    """
    lines = list(storage.read_json_lines(path, dict))
    other_names = target_names[1:]
    for line in lines:
        amount = line.pop("value", None)
        labels = line.pop("labels", None)
        others = line.pop("further", {})
        first = labels if amount is None else amount
        line["targets"] = [first, *map(others.get, other_names)]
    return lines


def _revision_json(descriptions: Sequence[Json], version: int) -> Json:
    """Returns the JSON of the `Revision` that the last of these descriptions stands for.

    The earlier ones add their sources' table formats and column names to its schema.
    """
    latest = descriptions[-1]
    flags = [description.get("source_flags", {}) for description in descriptions]
    remembered = {"table_formats": table_formats(flags), "role_columns": role_columns(flags)}
    info_names = [field.name for field in fields(RecordsInfo)]
    return {
        "info": {name: latest[name] for name in info_names if name in latest},
        "schema": schema_json(latest) | remembered,
        "index_version": version,
    }


def _without_default_conventions(description: Json) -> Json:
    """Sets a version 2 column's `decimal_comma` and `day_first` to None where they are defaults.

    Version 2 stored a decimal point and day-first dates even if no cell had shown them. Only the
    opposite values are sure to have come from the cells.
    """
    columns = []
    for column in description.get("columns", ()):
        decimal_comma = True if column["decimal_comma"] else None
        day_first = False if column["day_first"] is False else None
        columns.append(column | {"decimal_comma": decimal_comma, "day_first": day_first})
    return description | {"columns": columns}


def _classes_without_cases(first_description: Json, first_index_path: str) -> list[str]:
    """Returns the first source's classes that no case has, which must have been declared.

    Versions 1 and 2 did not list `declared_classes`, and this is as much as can be recovered.
    """
    used: set[str] = set()
    for line in storage.read_json_lines(first_index_path, _Labels):
        used.update(line.labels or (), line.unsure_labels)
    return [name for name in first_description["classes"] if name not in used]
