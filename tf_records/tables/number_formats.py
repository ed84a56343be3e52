"""What a workbook's number format makes of an id: `"CLM-"0000` shows 8 as CLM-0008."""

import re
from functools import cache

_PIECE = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|(?i:General)|.')
_PLACES = ("0", "#", "?", "@", "General")


@cache
def _pieces(number_format: str) -> list[str]:
    """Of the section for positive numbers, less its colours and padding."""
    pieces = [piece for piece in _PIECE.findall(number_format) if piece[0] not in "[_*"]
    pieces = ["General" if piece.casefold() == "general" else piece for piece in pieces]
    return pieces[: pieces.index(";")] if ";" in pieces else pieces


def has_digit_places(number_format: str) -> bool:
    """Tells CLM-0000 from a date's format, in which zeros only follow the seconds' point."""
    return "0" in _pieces(number_format) and "." not in _pieces(number_format)


def is_in_percent(number_format: str) -> bool:
    """Whether the format shows a number times 100. A percent sign in quotes does not."""
    return "%" in _pieces(number_format)


def shown_digits(digits: str, number_format: str) -> str:
    """A whole number under a format that pads or frames it. Amounts' formats are not applied."""
    pieces = _pieces(number_format)
    places = [index for index, piece in enumerate(pieces) if piece in _PLACES]
    if not places or {".", ",", "%", "+", "?"}.intersection(pieces[places[0] :]):
        return digits
    shown = [piece.strip('"') if piece[0] == '"' else piece.removeprefix("\\") for piece in pieces]
    for index in reversed(places):
        taken = digits if index == places[0] else digits[-1:]
        digits = digits.removesuffix(taken)
        shown[index] = taken or ("0" if pieces[index] == "0" else "")
    return "".join(shown).strip()
