"""A grammar of cells is a list of regex rewrites, which Python and an exported graph both run.

So a pattern must mean the same to Python's `re` and to TensorFlow's RE2: it has no lookaround,
and its classes such as \\d are ASCII. `number_grammar` and `date_grammar` hold the rewrites.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

Rewrites = Sequence[tuple[str, str]]
"""Pairs of a pattern and what every match of it becomes, to be applied in order."""

MAX_CELL_LENGTH = 400
"""A cell with more characters is no number and no date."""

_ASCII_SIGNS = {"\u2212": "-", "\u2013": "-", "\u2014": "-", "\u2019": "'"}
_INVISIBLE = "\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"
_ACCENTS = re.compile("[\u0300-\u036f]")


def normalize_character(character: str) -> str:
    """Returns it in lower case and without accents. Wide digits and thin spaces become ASCII."""
    if character in _INVISIBLE:
        return ""
    if character.isdecimal():
        return str(int(character))
    if character.isspace():
        return " " if unicodedata.category(character) == "Zs" else "\t"
    # 1½ is not 11/2, nor 5² 52.
    if unicodedata.decomposition(character).startswith(("<fraction>", "<super>", "<sub>")):
        return character
    unaccented = _ACCENTS.sub("", unicodedata.normalize("NFKD", character).casefold())
    return _ASCII_SIGNS.get(unaccented) or unicodedata.normalize("NFC", unaccented)


# The function itself has no cache, since an export calls it for every character of Unicode.
_cached_normalize_character = cache(normalize_character)


def normalize_cell(cell: str) -> str:
    """Returns the text that every grammar starts from, or "" for a cell that is too long."""
    if len(cell) > MAX_CELL_LENGTH:
        return ""
    return "".join(map(_cached_normalize_character, cell))


def apply_rewrites(text: str, rewrites: Rewrites) -> str:
    """Returns what is left of the text after each rewrite in turn."""
    for rewrite in rewrites:
        pattern, replacement = _compile(*rewrite)
        text = pattern.sub(replacement, text)
    return text


@cache
def _compile(pattern: str, replacement: str) -> tuple[re.Pattern[str], str]:
    """Compiles a rewrite so that Python reads it as RE2 does.

    Classes are ASCII, and each \\1 in the replacement becomes \\g<1>: to RE2, \\10 is the first
    group and then a zero, where Python would look for a tenth group.
    """
    return re.compile(pattern, re.ASCII), re.sub(r"\\(\d)", r"\\g<\1>", replacement)
