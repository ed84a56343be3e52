"""Keeping a CSV file's text from running as a spreadsheet's formula."""

import re

_FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@]")
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[=+\-@]")


def as_text(cell: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run; signed numbers stay as they are."""
    return f"'{cell}" if _FORMULA_START.match(cell) and not _PLAIN.fullmatch(cell) else cell


def as_typed(cell: str) -> str:
    """Undoes `as_text`, so that a table of ours can be read back."""
    return cell[1:] if cell[:1] == "'" and as_text(cell[1:]) == cell else cell
