"""Converts the flat description that records and models of versions 1 to 3 stored.

It held the first target's fields beside the schema's, and the other targets in a list.
"""

from typing import Any

from tf_records.schema import role_columns, table_formats

Json = dict[str, Any]

_TARGET_FIELDS = (
    "task",
    "classes",
    "declared_classes",
    "amount",
    "label_type",
    "class_descriptions",
)
_SCHEMA_FIELDS = (
    "method",
    "input",
    "sub_bags",
    "feature_width",
    "feature_names",
    "stored_size",
    "columns",
    "dates",
    "group_column",
)


def schema_json(description: Json) -> Json:
    """Returns the JSON of a `Schema` for a description of any of the versions 1 to 3."""
    description = dict(description)
    if "multi_label" in description:  # Version 1 named neither the task nor the input.
        description["task"] = "several_labels" if description["multi_label"] else "one_label"
        description["input"] = "vectors" if description["feature_width"] else "photos"
    if amount_name := description.get("value_name"):  # Version 2 kept only the amount's name.
        description["amount"] = {"name": amount_name, "kind": "number"}

    targets = [description, *description.get("further_targets", ())]
    flags = [description.get("source_flags", {})]
    return {
        "targets": [_target_json(target) for target in targets],
        **_fields_of(description, _SCHEMA_FIELDS),
        "table_formats": table_formats(flags),
        "role_columns": role_columns(flags),
    }


def _target_json(target: Json) -> Json:
    """Returns the JSON of a `TargetSpec`, from the description or one of its further targets."""
    return {"name": target.get("target_name", ""), **_fields_of(target, _TARGET_FIELDS)}


def _fields_of(stored: Json, names: tuple[str, ...]) -> Json:
    return {name: stored[name] for name in names if name in stored}
