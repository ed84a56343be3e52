"""Converts the stored codings of a model's columns."""

import re
from collections.abc import Mapping
from typing import Any


def upgrade_column_encoder(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the leading zeros that version 2 kept in a category's names, such as 02134.

    Cells are read without them. Before version 4, text always had its full weight.
    """
    codings = []
    for column, coding in zip(stored["columns"], stored["codings"], strict=True):
        if column["kind"] == "category":
            names = [re.sub(r"^0+([0-9]+)$", r"\1", name) for name in coding["names"]]
            coding = coding | {"names": names}
        codings.append(coding)
    return {"text_gain": 1.0, **stored, "codings": codings}
