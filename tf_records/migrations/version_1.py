"""TEMPORARY(schema): descriptions.schema_json takes its place."""

from typing import Any


def description(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept no names of features."""
    kept = {name: value for name, value in stored.items() if name != "multi_label"}
    return kept | {
        "task": "several_labels" if stored["multi_label"] else "one_label",
        "input": "vectors" if stored["feature_width"] else "photos",
        "feature_names": [],
    }
