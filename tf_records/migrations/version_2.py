"""The migration of version 2 records. Their index and shards are read as they are."""

from typing import Any


def description(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 2 stored a decimal point, and the day first, also where nothing had shown them."""
    columns = [
        own
        | {"decimal_comma": own["decimal_comma"] or None, "day_first": own["day_first"] and None}
        for own in stored.get("columns", ())
    ]
    return stored | {"columns": columns}
