"""What a workbook's cell shows by its number format, and where its HYPERLINK formula leads."""

import re
from collections.abc import Callable
from datetime import date, time, timedelta
from functools import cache
from typing import Any

from openpyxl.formula.tokenizer import Token, Tokenizer
from openpyxl.utils import coordinate_to_tuple
from openpyxl.utils.datetime import to_excel
from openpyxl.utils.escape import unescape

from tf_records.tables.cells import Formatted, Number, Percentage, cell_fault, cell_text

# Quoted text, a colour in brackets, an escaped or padding character, or any one character.
_FORMAT_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|(?i:General)|.')
_DIGIT_PLACES = ("0", "#", "?", "@", "General")
_SIGNS_OF_AN_AMOUNT = {".", ",", "%", "+", "?"}

_CELL_REFERENCE = re.compile(r"\$?[A-Z]{1,3}\$?\d+")
_JOINING_TOKENS = ("&", "CONCATENATE(", "CONCAT(", "_xlfn.CONCAT(")


def workbook_cell_text(cell: Any) -> str:
    """Returns the text of an openpyxl cell, as a `Number` or a subclass of it if it holds one."""
    value = cell.value
    # openpyxl takes the D in a format such as ID-0000 for a day, and makes a date of the number.
    # This turns it back.
    if isinstance(value, date | time | timedelta) and _has_digit_places(cell.number_format):
        value = round(to_excel(value, cell.parent.parent.epoch), 6)
    text = cell_text(unescape(value) if isinstance(value, str) else value)
    if not isinstance(text, Number):
        return text
    if "%" in _format_tokens(cell.number_format):  # A percent sign in quotes is only text.
        return Percentage(text)
    if not text.isdecimal():
        return text
    shown = shown_digits(text, cell.number_format)
    if shown == text:
        return text
    # Zero padding, as in 007, becomes the cell's text. With letters, the text stays the number.
    formatted = Formatted(shown if shown.isdecimal() else text)
    formatted.shown = shown
    return formatted


def shown_digits(digits: str, number_format: str) -> str:
    """Returns a whole number as a format pads or frames it: `"CLM-"0000` shows 8 as CLM-0008.

    A format for amounts, such as `#,##0.00`, is not applied.
    """
    tokens = _format_tokens(number_format)
    places = [index for index, token in enumerate(tokens) if token in _DIGIT_PLACES]
    if not places or _SIGNS_OF_AN_AMOUNT.intersection(tokens[places[0] :]):
        return digits
    shown = [token.strip('"') if token[0] == '"' else token.removeprefix("\\") for token in tokens]
    # Each place takes one digit, from the right. The first place takes all that are left.
    for index in reversed(places):
        taken = digits if index == places[0] else digits[-1:]
        digits = digits.removesuffix(taken)
        padding = "0" if tokens[index] == "0" else ""
        shown[index] = taken or padding
    return "".join(shown).strip()


@cache
def _format_tokens(number_format: str) -> list[str]:
    """Returns the tokens of a format's section for positive numbers, less colours and padding."""
    tokens = [token for token in _FORMAT_TOKEN.findall(number_format) if token[0] not in "[_*"]
    tokens = ["General" if token.casefold() == "general" else token for token in tokens]
    return tokens[: tokens.index(";")] if ";" in tokens else tokens


def _has_digit_places(number_format: str) -> bool:
    """Whether a number format pads a number with zeros, as CLM-0000 does, and so is no date's.

    A date's format has zeros only after a point, for fractions of a second.
    """
    tokens = _format_tokens(number_format)
    return "0" in tokens and "." not in tokens


def is_link_formula(formula: str) -> bool:
    return formula.lstrip("= ").upper().startswith("HYPERLINK(")


def link_arguments(formula: str, get_cell: Callable[[int, int], str]) -> list[str]:
    """Returns the values of a HYPERLINK formula's arguments: the target, and any text to show.

    It stops before an argument that does more than join texts and cells of the sheet.
    `get_cell` takes a row and a column, which count from 1.
    """
    arguments = []
    argument = ""
    depth = 0
    tokens = [token for token in Tokenizer(formula).items if token.type != Token.WSPACE]
    for token in tokens[1:]:  # The first is `HYPERLINK(`.
        is_closing = token.subtype == Token.CLOSE
        if depth == 0 and (is_closing or token.type == Token.SEP):
            arguments.append(argument)
            argument = ""
        elif token.subtype == Token.TEXT:
            argument += token.value[1:-1].replace('""', '"')
        elif _CELL_REFERENCE.fullmatch(token.value):
            cell = get_cell(*coordinate_to_tuple(token.value.replace("$", "")))
            if cell_fault(cell):
                break
            argument += cell
        elif is_closing:
            depth -= 1
        elif token.value not in _JOINING_TOKENS and token.type != Token.SEP:
            break
        elif token.subtype == Token.OPEN:
            depth += 1
    return arguments
