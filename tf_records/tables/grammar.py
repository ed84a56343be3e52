"""A grammar of cells is a list of rewrites, which the readers and a model's graph both run.

So a pattern must mean the same to Python's `re` and to TensorFlow's RE2: it has no lookaround,
and its classes such as \\d are ASCII.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

Rewrites = Sequence[tuple[str, str]]
"""Each is a pattern, and what every match becomes."""

LONGEST = 400
"""A cell with more characters is no number and no date."""

_SIGNS = {"\u2212": "-", "\u2013": "-", "\u2014": "-", "\u2019": "'"}
_INVISIBLE = "\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"
_ACCENTS = re.compile("[\u0300-\u036f]")


def plain_character(character: str) -> str:
    """In lower case and without accents, with plain forms for wide digits and thin spaces."""
    if character in _INVISIBLE:
        return ""
    if character.isdecimal():
        return str(int(character))
    if character.isspace():
        return " " if unicodedata.category(character) == "Zs" else "\t"
    # 1½ is not 11/2, nor 5² 52.
    if unicodedata.decomposition(character).startswith(("<fraction>", "<super>", "<sub>")):
        return character
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", character).casefold())
    return _SIGNS.get(bare) or unicodedata.normalize("NFC", bare)


def plain(cell: str) -> str:
    """What a grammar starts from."""
    return "".join(map(_cached_plain_character, cell)) if len(cell) <= LONGEST else ""


def rewritten(text: str, rewrites: Rewrites) -> str:
    for rewrite in rewrites:
        pattern, replacement = _compiled(*rewrite)
        text = pattern.sub(replacement, text)
    return text


_cached_plain_character = cache(plain_character)


@cache
def _compiled(pattern: str, replacement: str) -> tuple[re.Pattern[str], str]:
    """To RE2, \\10 is the first group and then a zero."""
    return re.compile(pattern, re.ASCII), re.sub(r"\\(\d)", r"\\g<\1>", replacement)
