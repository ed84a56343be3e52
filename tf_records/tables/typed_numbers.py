"""Numbers as people type them: 1,200.5 and 1.200,5 and CHF 3.- and $(4.50) and 12% and 604 kg."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from tf_records.tables.cells import Number, Percentage
from tf_records.tables.grammar import Rewrites, plain, rewritten
from tf_records.tables.typed_durations import DAY, duration_in_days

_CURRENCY = (
    "[a-z]{0,2}\\$|[¢-¥\u20a0-\u20bf円元원]|aed|aud|brl|cad|chf|cny|czk|dkk|eur|gbp|hkd|huf|idr|inr|"
    "jpy|krw|mxn|myr|nok|nzd|pln|rmb|rub|sar|sek|sgd|thb|usd|zar|zł|(?:kr|s?fr|rs|rp)\\.?"
)
_LETTER = "[a-z°$¢-¥\u20a0-\u20bf\u00df-\u1fff\u3040-\ud7ff]"
_UNIT = rf"%|(?:sq\.? |cu\.? |° )?{_LETTER}(?:{_LETTER}|/){{0,11}}[23²³]?\.?"
# These change the number before them, or make it something else.
_NO_UNIT = (
    "k|tsd|thousand|mn|mio|mil|millions?|bn|mrd|billions?|lakhs?|crores?|тыс|млн|[千万萬億亿천만억]|"
    "cr|dr|st|nd|rd|th|am|pm"
)
_EXPONENT = r"(?:e[-+]?\d+)?"

DIGITS_AND_UNIT: Rewrites = (
    (r"^[ \t]+|[ \t]+$", ""),
    (" +", " "),
    (rf"^([-+(]?) ?({_CURRENCY}) ?([-+(\d.,].*)$", r"\1\3 \2"),
    # Accountants' ways: $- is zero, 3.- is whole, and (3) and 3- are below zero.
    (rf"^- ?({_CURRENCY})$", r"0 \1"),
    (r"(\d[.,])--?( |$)", r"\10\2"),
    (r"^\( ?(.*?) ?\)( .*)?$", r"-\1\2"),
    (r"^([\d.,' ]*\d) ?-( [^\d]*)?$", r"-\1\2"),
    (rf"^(?:([-+]?) ?([\d.,' ]*\d[.,]?{_EXPONENT}) ?({_UNIT})?|.*)$", r"\1\2|\3"),
    (rf"^.*\|(?:{_NO_UNIT})(?:{_CURRENCY})?\.?$", "|"),
    # One spelling a unit.
    (r"(\|[a-z]{2,})s\.?$|(\|°) |\.$", r"\1\2"),
    ("²$", "2"),
    ("³$", "3"),
    (r"\|(?:usd|us\$)$", "|$"),
    (r"\|euro?$", "|€"),
    (r"\|gbp$", "|£"),
    (r"\|(?:jpy|円)$", "|¥"),
)
"""Leaves `DIGITS|UNIT`. Either part may be empty."""

UNIT: Rewrites = ((r"^.*\|", ""),)
PLAIN_UNIT = f"(?:{_CURRENCY}|%)?"
"""Those that a column without a unit of its own can take."""


def _with_decimal_mark(mark: str) -> Rewrites:
    separators = [f"[{separator}]" for separator in ".,' " if separator != mark]
    # Indian grouping has twos before the last three.
    groups = "|".join(rf"{own}(?:(?:\d{{3}}{own})*|(?:\d\d{own})*)" for own in separators)
    grouped = rf"[1-9]\d{{0,2}}(?:{groups})\d{{3}}(?:[{mark}]\d*{_EXPONENT})?"
    ungrouped = rf"(?:\d+[{mark}]?|\d*[{mark}]\d+){_EXPONENT}"
    return (
        (rf"^(?:([-+]?(?:{grouped}|{ungrouped}))\|.*|.*)$", r"\1"),
        ("|".join(separators), ""),
        (",", "."),
    )


FLOAT = {mark: _with_decimal_mark(mark) for mark in ".,"}
"""From digits and unit to what `float` reads, by decimal mark; nothing where that can't be it."""

_MAYBE_THOUSANDS = re.compile(r"[.,]\d{3}(?!\d)")
_NOT_PLAIN = re.compile(r",|\.\d{3}\.")


def readings_and_unit(text: str) -> tuple[dict[str, float], str]:
    """The value under each decimal mark, `.` or `,`, that makes a number of the text."""
    if isinstance(text, Number):
        return dict.fromkeys(".,", float(text)), "%" if isinstance(text, Percentage) else ""
    text = plain(text)
    if (days := duration_in_days(text)) is not None:
        return dict.fromkeys(".,", days), DAY
    parts = rewritten(text, DIGITS_AND_UNIT)
    unit = rewritten(parts, UNIT)
    floats = {mark: rewritten(parts, rewrites) for mark, rewrites in FLOAT.items()}
    divisor = 100 if unit == "%" else 1
    return {mark: float(own) / divisor for mark, own in floats.items() if own}, unit


def readings(text: str) -> dict[str, float]:
    """Of a number that stands by itself, and so has no unit of measure."""
    values, unit = readings_and_unit(text)
    return values if re.fullmatch(PLAIN_UNIT, unit) else {}


def is_number(text: str) -> bool:
    return is_float(text) or bool(readings(text))


def is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


class NumberReader:
    """Reads one table's numbers. 1.200 follows the rest of its column, or else of the table.

    `rows` gives the cells of the numeric columns, and is called only if a cell needs it.
    Spreadsheets separate by `semicolons` just where the comma is the decimal mark.
    """

    def __init__(self, rows: Callable[[], Iterable[Sequence[str]]], semicolons: bool) -> None:
        self._rows, self._semicolons = rows, semicolons

    def number(self, text: str, column: int) -> float:
        """Raises a ValueError that says why not, in words that follow the cell's name."""
        values = readings(text)
        if not values and is_float(text):
            return float(text)
        if text.casefold() in ("true", "false"):
            return float(text.casefold() == "true")
        if not values:
            raise ValueError(f"is {repr(text) if text else 'blank'}. Give a number such as 1.5")
        if len(set(values.values())) == 1:
            return next(iter(values.values()))
        if mark := self._decimal_mark(text, column):
            return values[mark]
        low, high = sorted(values.values(), key=abs)
        raise ValueError(
            f"is {text!r}, which may be {low:g} or {high:g}, and the table's other numbers don't "
            "settle it. Save it as xlsx, or with commas between columns, decimal points and no "
            "thousands separators"
        )

    def plain_row(self, texts: Sequence[str]) -> Sequence[str] | None:
        """A shortcut for wide tables: texts that mean what `float` makes of them, if it can."""
        joined = "\0".join(texts)
        if _MAYBE_THOUSANDS.search(joined):
            return texts if not self._semicolons and self._all_plain else None
        return [text.replace(",", ".") for text in texts] if "," in joined else texts

    def _decimal_mark(self, text: str, column: int) -> str | None:
        marks = self._marks.get(column) or set().union(*self._marks.values())
        if len(marks) == 1:
            return next(iter(marks))
        usual = "," if self._semicolons else "."
        return usual if not marks and usual in text else None

    @cached_property
    def _all_plain(self) -> bool:
        return not any(_NOT_PLAIN.search("\0".join(texts)) for texts in self._rows())

    @cached_property
    def _marks(self) -> dict[int, set[str]]:
        """By column, the decimal marks of the cells that can be read in only one way."""
        marks: dict[int, set[str]] = defaultdict(set)
        for texts in self._rows():
            for column, text in enumerate(texts):
                if ("." in text or "," in text) and len(values := readings(text)) == 1:
                    marks[column].update(values)
        return dict(marks)
