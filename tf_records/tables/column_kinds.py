"""Whether a column holds numbers, categories, dates or text: as inferred, or as the user says."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from tf_records.bag import ColumnKind
from tf_records.errors import InputError
from tf_records.sources.names import listing
from tf_records.sources.options import ReadingOptions, SourceOptions
from tf_records.tables.cells import fault
from tf_records.tables.table import column_key
from tf_records.tables.typed_dates import date_readings
from tf_records.tables.typed_numbers import PLAIN_UNIT, readings_and_unit
from tf_records.tables.typed_truths import TRUTH_DIGITS, are_truth_values

BLANKS = frozenset(("", "-", "--", "\u2013", "\u2014", "?", "n/a", "n.a.", "nan", "null", "<na>"))
"""In any letter case, what people type for a blank."""
# Among categories, NA may be North America and None an answer.
_BLANKS_AMONG_NUMBERS = BLANKS | {"na", "nat", "none", "unknown", "missing", "."}
_NO_DATES = {"0000-00-00", "0000-00-00 00:00:00", "00/00/0000", "00.00.0000", "1/0/1900"}

_CODE_NAME = re.compile(
    r".*\b(zip|zipcode|postcode|postal|postalcode|plz|sku|fips|phone)\b.*"
    r"|.*\b(id|code|type|category|region|district)"
)
_WHOLE = re.compile(r"\d+(\.0)?")
# Without spaces, Chinese and Japanese have about two characters a word; Thai, Lao, Burmese and
# Khmer have about five.
_SIGNS, _UNSPACED = "\u3040-\u9fff", "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_WORD = re.compile(rf"[{_SIGNS}]{{1,2}}|[{_UNSPACED}]{{1,5}}|[^\s{_SIGNS}{_UNSPACED}]+")
_ZERO_DECIMALS = re.compile(r"(?<=^[01])[.,]00?$")
_SHORT_CLOCK, _LONG_CLOCK = re.compile(r"\d+:\d\d"), re.compile(r"\d+:\d\d:\d\d")
_MOST_UNITS = 4
_FEW_VALUES = 12
_FEWEST_TO_JUDGE = 20


class StatedKind(NamedTuple):
    kind: ColumnKind
    convention: bool | None = None
    """Whether a number has a decimal comma, or a date its day first."""


KINDS = {
    "number": StatedKind("number"),
    "category": StatedKind("category"),
    "date": StatedKind("date"),
    "text": StatedKind("text"),
    "number_point": StatedKind("number", False),
    "number_comma": StatedKind("number", True),
    "date_dmy": StatedKind("date", True),
    "date_mdy": StatedKind("date", False),
}


def blanks_among(kind: ColumnKind) -> frozenset[str]:
    """In any letter case."""
    return _BLANKS_AMONG_NUMBERS | _NO_DATES if kind in ("number", "date") else BLANKS


def holds_truth_values(cells: Iterable[str]) -> bool:
    """Whether the cells say only true and false, apart from those that say nothing."""
    words = {_ZERO_DECIMALS.sub("", cell.casefold()) for cell in set(cells) if not fault(cell)}
    answers = words - blanks_among("number")
    if not are_truth_values(answers):
        return False
    # Beside Yes alone, None is the other answer.
    return len({TRUTH_DIGITS[word] for word in answers}) == 2 or words - BLANKS == answers


def as_truth_digit(cell: str) -> str:
    """Turns a boolean column's cell into 1, 0 or a blank. Any other text stays as it is."""
    word = cell.casefold()
    return "" if word in blanks_among("number") else TRUTH_DIGITS.get(word, cell)


def stated_kinds(options: SourceOptions) -> dict[str, StatedKind]:
    """What --column_kinds says, by the column's key."""
    inputs = set(map(column_key, options.input_columns))
    further = [target.name for target in ReadingOptions.of(options).further if target.is_amount]
    other_kinds = {column_key(name): "number" for name in (options.value_column, *further) if name}
    if options.date_column:
        other_kinds[column_key(options.date_column)] = "date"
    for name in options.keep_placeholders:
        if column_key(name) not in {*inputs, *other_kinds}:
            raise InputError(
                f"--keep_placeholders has {name!r}, which is not among --input_columns, "
                "--value_column or --date_column. Leave it out."
            )
    kinds: dict[str, StatedKind] = {}
    for item in options.column_kinds:
        name, _, word = item.rpartition(":")
        key, stated = column_key(name), KINDS.get(word.strip().casefold())
        if not key or not stated:
            raise InputError(
                f"--column_kinds has {item!r}. Write COLUMN:KIND, where KIND is one of "
                f"{', '.join(KINDS)}."
            )
        if key in other_kinds and key not in inputs and other_kinds[key] != stated.kind:
            raise InputError(
                f"--column_kinds has {item!r}, but {name!r} is no input, and can only be a "
                f"{other_kinds[key]}. Leave it out."
            )
        if key not in {*inputs, *other_kinds}:
            raise InputError(
                f"--column_kinds has {item!r}, but {name!r} is not among --input_columns "
                f"({listing(options.input_columns, 20) or 'none'}). Add it there, or leave it out."
            )
        if kinds.setdefault(key, stated) != stated:
            raise InputError(f"--column_kinds gives {name!r} two kinds. Give it one.")
    return kinds


def infer_kind(name: str, cells: Collection[str]) -> ColumnKind:
    counts = Counter(cell for cell in cells if cell.casefold() not in blanks_among("number"))
    if not counts:
        return "category"
    words = " ".join(re.findall(r"[^\W\d_]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).casefold()))
    is_named_as_code = bool(_CODE_NAME.fullmatch(words))
    numbers = _numbers(counts)
    dates = [cell for cell in counts if date_readings(cell)]
    if _nearly_all(dates, counts) and len(dates) >= len(numbers) and not is_named_as_code:
        return "date"
    if _nearly_all(numbers, counts):
        is_whole = all(map(_WHOLE.fullmatch, numbers))
        is_code = is_whole and (is_named_as_code or _look_like_codes(numbers, counts.total()))
        return "category" if is_code else "number"
    length = sum(len(_WORD.findall(cell)) for cell in counts) / len(counts)
    is_varied = len(counts) > counts.total() / 2 or len(counts) > 100
    is_text = length >= 5 or (length >= 2 and is_varied and not is_named_as_code)
    return "text" if is_text else "category"


def is_like_an_id(kind: ColumnKind, cells: Sequence[str]) -> bool:
    """Whether nearly every case has a category of its own, or the next whole number."""
    distinct = set(cells)
    if len(cells) < _FEWEST_TO_JUDGE or len(distinct) < 0.95 * len(cells):
        return False
    if kind == "number" and all(map(_WHOLE.fullmatch, distinct)):
        return max(map(float, distinct)) - min(map(float, distinct)) < 2 * len(distinct)
    return kind == "category"


def _numbers(counts: Counter[str]) -> list[str]:
    """Measures count if they have one unit, or look like those that mix a few: 12A is a flat."""
    if any(map(_SHORT_CLOCK.fullmatch, counts)) and any(map(_LONG_CLOCK.fullmatch, counts)):
        return []  # Beside 1:02:03, 45:10 may be minutes or hours.
    parsed = ((cell, *readings_and_unit(cell)) for cell in counts)
    units = {cell: unit for cell, values, unit in parsed if values}
    bare = [cell for cell, unit in units.items() if re.fullmatch(PLAIN_UNIT, unit)]
    measures = set(units.values()) - {units[cell] for cell in bare}
    is_varied = len(counts) > min(_FEW_VALUES, counts.total() / 2)
    are_mixed = (
        is_varied and len(measures) <= _MOST_UNITS and max(map(len, measures), default=0) > 1
    )
    are_most = 2 * sum(counts[cell] for cell in bare) <= counts.total()
    return list(units) if are_most and (len(measures) == 1 or are_mixed) else bare


def _nearly_all(read: Collection[str], counts: Counter[str]) -> bool:
    strays = counts.total() - sum(counts[cell] for cell in read)
    if strays <= 1:
        return strays < counts.total() / 2
    # Among 1, 2, 3 and a common `4+`, the word is one more answer and no slip.
    return strays <= counts.total() * (0.05 if len(counts) <= _FEW_VALUES else 0.25)


def _look_like_codes(numbers: Collection[str], cell_count: int) -> bool:
    digits = [number.removesuffix(".0") for number in numbers]
    widths = set(map(len, digits))
    if max(widths) > 2 and any(text.startswith("0") and text != "0" for text in digits):
        return True
    if len(widths) > 1 or max(widths) < 4 or len(digits) > cell_count / 2:
        return False
    are_years = all(len(text) == 4 and "1500" <= text <= "2100" for text in digits)
    are_round = sum(text.endswith(("0", "5", "9")) for text in digits) > 0.8 * len(digits)
    return not (are_years or are_round)
