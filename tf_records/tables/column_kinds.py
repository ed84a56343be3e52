"""Infers whether a column holds numbers, categories, dates or text."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from tf_records.schema import ColumnKind
from tf_records.tables.cells import cell_fault
from tf_records.tables.date_grammar import date_readings
from tf_records.tables.number_grammar import is_plain_unit, parse_quantity
from tf_records.tables.parse_values import BLANKS, blanks_among
from tf_records.tables.truth_values import TRUTH_DIGITS, are_truth_values

_NAME_OF_CODES = re.compile(
    r".*\b(zip|zipcode|postcode|postal|postalcode|plz|sku|fips|phone)\b.*"
    r"|.*\b(id|code|type|category|region|district)"
)
_WHOLE_NUMBER = re.compile(r"\d+(\.0)?")
_ZERO_DECIMALS = re.compile(r"(?<=^[01])[.,]00?$")
_SHORT_CLOCK = re.compile(r"\d+:\d\d")
_LONG_CLOCK = re.compile(r"\d+:\d\d:\d\d")

# Without spaces, Chinese and Japanese have about two characters a word; Thai, Lao, Burmese and
# Khmer have about five.
_CJK = "\u3040-\u9fff"
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_WORD = re.compile(rf"[{_CJK}]{{1,2}}|[{_UNSPACED}]{{1,5}}|[^\s{_CJK}{_UNSPACED}]+")
_WORDS_OF_SURE_TEXT = 5
_WORDS_OF_VARIED_TEXT = 2
_MANY_VALUES = 100

_FEW_VALUES = 12
# The share of a column of numbers or dates that may be other text. It is lower among few values:
# beside 1, 2 and 3, a frequent `4+` is one more category and no typing mistake.
_STRAY_SHARE_AMONG_FEW_VALUES = 0.05
_STRAY_SHARE = 0.25
_MAX_MIXED_UNITS = 4
_MIN_CODE_DIGITS = 4
_ROUND_SHARE_OF_PRICES = 0.8
_MIN_CELLS_OF_IDS = 20
_DISTINCT_SHARE_OF_IDS = 0.95


class StatedKind(NamedTuple):
    """What a word of --column_kinds says of a column."""

    kind: ColumnKind
    convention: bool | None = None
    """Whether a number has a decimal comma, or a date its day first. None leaves that open."""


KINDS = {
    "number": StatedKind("number"),
    "category": StatedKind("category"),
    "date": StatedKind("date"),
    "text": StatedKind("text"),
    "number_point": StatedKind("number", convention=False),
    "number_comma": StatedKind("number", convention=True),
    "date_dmy": StatedKind("date", convention=True),
    "date_mdy": StatedKind("date", convention=False),
}
"""The words that --column_kinds takes."""


def infer_kind(name: str, cells: Collection[str]) -> ColumnKind:
    """Returns the kind of a column, from its cells and from whether its name speaks of codes."""
    blanks = blanks_among("number")
    counts = Counter(cell for cell in cells if cell.casefold() not in blanks)
    if not counts:
        return "category"
    is_named_as_code = _is_named_as_code(name)
    numbers = _cells_with_numbers(counts)
    dates = [cell for cell in counts if date_readings(cell)]
    if _are_nearly_all(dates, counts) and len(dates) >= len(numbers) and not is_named_as_code:
        return "date"
    if _are_nearly_all(numbers, counts):
        are_whole = all(map(_WHOLE_NUMBER.fullmatch, numbers))
        are_codes = are_whole and (is_named_as_code or _look_like_codes(numbers, counts.total()))
        return "category" if are_codes else "number"

    mean_words = sum(len(_WORD.findall(cell)) for cell in counts) / len(counts)
    if mean_words >= _WORDS_OF_SURE_TEXT:
        return "text"
    is_varied = len(counts) > counts.total() / 2 or len(counts) > _MANY_VALUES
    if mean_words >= _WORDS_OF_VARIED_TEXT and is_varied and not is_named_as_code:
        return "text"
    return "category"


def holds_truth_values(cells: Iterable[str]) -> bool:
    """Whether the cells are all spellings of true or false, apart from blanks and error cells."""
    sound_cells = (cell for cell in set(cells) if not cell_fault(cell))
    words = {_ZERO_DECIMALS.sub("", cell.casefold()) for cell in sound_cells}
    answers = words - blanks_among("number")
    if not are_truth_values(answers):
        return False
    has_both_values = len({TRUTH_DIGITS[word] for word in answers}) == 2
    # Beside Yes alone, a word such as None is the other answer, and no blank.
    has_word_like_none = words - BLANKS != answers
    return has_both_values or not has_word_like_none


def is_like_an_id(kind: ColumnKind, cells: Sequence[str]) -> bool:
    """Whether nearly every cell is distinct, and they are categories or a running number.

    A running number is whole numbers that fill more than half of their range.
    """
    distinct = set(cells)
    if len(cells) < _MIN_CELLS_OF_IDS or len(distinct) < _DISTINCT_SHARE_OF_IDS * len(cells):
        return False
    if kind == "number" and all(map(_WHOLE_NUMBER.fullmatch, distinct)):
        span = max(map(float, distinct)) - min(map(float, distinct))
        return span < 2 * len(distinct)
    return kind == "category"


def _is_named_as_code(name: str) -> bool:
    """Whether a column's name, such as ZipCode or store_id, says that its digits are codes."""
    spaced = re.sub("([a-z])([A-Z])", r"\1 \2", name)
    words = re.findall(r"[^\W\d_]+", spaced.casefold())
    return bool(_NAME_OF_CODES.fullmatch(" ".join(words)))


def _cells_with_numbers(counts: Counter[str]) -> list[str]:
    """Returns the distinct cells that count as numbers.

    Cells with a unit of measure count only if they are most of the column, and either share one
    unit or look like a mix of a few real ones. So 604 kg is a number, and the flat 12A is not.
    """
    if any(map(_SHORT_CLOCK.fullmatch, counts)) and any(map(_LONG_CLOCK.fullmatch, counts)):
        return []  # Beside 1:02:03, 45:10 may be minutes or hours.
    unit_by_cell = {}
    for cell in counts:
        values, unit = parse_quantity(cell)
        if values:
            unit_by_cell[cell] = unit
    measures = {unit for unit in set(unit_by_cell.values()) if not is_plain_unit(unit)}
    plain_numbers = [cell for cell, unit in unit_by_cell.items() if unit not in measures]
    if 2 * sum(counts[cell] for cell in plain_numbers) > counts.total():
        return plain_numbers

    is_varied = len(counts) > min(_FEW_VALUES, counts.total() / 2)
    has_unit_of_several_letters = any(len(unit) > 1 for unit in measures)
    mixes_units = is_varied and len(measures) <= _MAX_MIXED_UNITS and has_unit_of_several_letters
    return list(unit_by_cell) if len(measures) == 1 or mixes_units else plain_numbers


def _are_nearly_all(readable: Collection[str], counts: Counter[str]) -> bool:
    """Whether nearly all of a column's cells are `readable`, so the rest may be typing mistakes.

    `counts` has how often each distinct cell occurs.
    """
    strays = counts.total() - sum(counts[cell] for cell in readable)
    if strays <= 1:
        return strays < counts.total() / 2
    allowed_share = _STRAY_SHARE_AMONG_FEW_VALUES if len(counts) <= _FEW_VALUES else _STRAY_SHARE
    return strays <= counts.total() * allowed_share


def _look_like_codes(numbers: Collection[str], cell_count: int) -> bool:
    """Whether distinct whole numbers look like postcodes, rather than years, prices or counts.

    Codes have leading zeros, or else are long, of one length, and repeat among the cells.
    """
    codes = [number.removesuffix(".0") for number in numbers]
    lengths = set(map(len, codes))
    if max(lengths) > 2 and any(code.startswith("0") and code != "0" for code in codes):
        return True
    if len(lengths) > 1 or max(lengths) < _MIN_CODE_DIGITS or len(codes) > cell_count / 2:
        return False
    are_years = all(len(code) == 4 and "1500" <= code <= "2100" for code in codes)
    round_count = sum(code.endswith(("0", "5", "9")) for code in codes)
    are_prices = round_count > _ROUND_SHARE_OF_PRICES * len(codes)
    return not (are_years or are_prices)
