"""Numbers as people type them: 1,200.5 and 1.200,5 and CHF 3.- and $(4.50) and 12% and 604 kg.

Durations and times of day, such as 3 days 16:30:12, 88:30, 2:30 PM and P3DT16H, are numbers of
days, as they are in a spreadsheet. So `3 days` means the same beside them.
"""

import re
from typing import NamedTuple

from tf_records.tables.cells import Number, Percentage
from tf_records.tables.grammar import Rewrites, apply_rewrites, normalize_cell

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
_DIGIT_OR_DASH = re.compile("[0-9-]")

DIGITS_AND_UNIT: Rewrites = (
    (r"^[ \t]+|[ \t]+$", ""),
    (" +", " "),
    # A currency moves behind its number.
    (rf"^([-+(]?) ?({_CURRENCY}) ?([-+(\d.,].*)$", r"\1\3 \2"),
    # Accountants' ways: $- is zero, 3.- is whole, and (3) and 3- are below zero.
    (rf"^- ?({_CURRENCY})$", r"0 \1"),
    (r"(\d[.,])--?( |$)", r"\10\2"),
    (r"^\( ?(.*?) ?\)( .*)?$", r"-\1\2"),
    (r"^([\d.,' ]*\d) ?-( [^\d]*)?$", r"-\1\2"),
    # Separate the digits from the unit, and drop any text that has another form.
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
"""Turns a cell into `DIGITS|UNIT`. Either part may be empty."""

UNIT: Rewrites = ((r"^.*\|", ""),)
"""Turns `DIGITS|UNIT` into the unit."""
PLAIN_UNIT = f"(?:{_CURRENCY}|%)?"
"""Matches the units that a cell may have in a column that has no unit."""


def _float_rewrites(decimal_mark: str) -> Rewrites:
    """Returns the rewrites from `DIGITS|UNIT` to a float's text, under this decimal mark.

    They keep the digits only if any thousands separators are in the right places, then remove those
    separators, and make the decimal mark a point.
    """
    mark = f"[{decimal_mark}]"
    separators = [f"[{separator}]" for separator in ".,' " if separator != decimal_mark]
    # Indian grouping has twos before the last three.
    groups = "|".join(rf"{gap}(?:(?:\d{{3}}{gap})*|(?:\d\d{gap})*)" for gap in separators)
    grouped = rf"[1-9]\d{{0,2}}(?:{groups})\d{{3}}(?:{mark}\d*{_EXPONENT})?"
    ungrouped = rf"(?:\d+{mark}?|\d*{mark}\d+){_EXPONENT}"
    return (
        (rf"^(?:([-+]?(?:{grouped}|{ungrouped}))\|.*|.*)$", r"\1"),
        ("|".join(separators), ""),
        (",", "."),
    )


FLOAT = {mark: _float_rewrites(mark) for mark in ".,"}
"""Turns `DIGITS|UNIT` into what `float` reads, by decimal mark; or into "" if that can't be it."""

DAY = "day"
"""The unit of durations."""
PARTS_IN_A_DAY = (1, 24, 24 * 60, 24 * 60 * 60)
"""How many days, hours, minutes and seconds make a day."""
_CLOCK = r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?"

DURATION_PARTS: Rewrites = (
    (r"^[ \t]+|[ \t]+$", ""),
    # Drop text that would pass for a result, and an ISO duration with no number.
    (r"^(?:=.*|-?pt?)$", ""),
    # A time with AM or PM, and a bare clock, take the form `N days CLOCK`.
    (r"^12(:[\d:.]+ ?[ap]m)$", r"0\1"),
    (r"^((?:0?\d|1[01]):[\d:.]+) ?am$", r"\1"),
    (r"^((?:0?\d|1[01]):[\d:.]+) ?pm$", r"0.5 days \1"),
    (r"^([-+]?\d+:)", r"0 days \1"),
    # The days and the clock each have a sign: pandas writes minus an hour as -1 days +23:00:00.
    (rf"^(-?\d+|0\.5) days?,? (?:\+|(-))?{_CLOCK}$", r"=\1 \2\3 \2\4 \20\5"),
    # ISO 8601, as in P3DT16H.
    (
        r"^(-?)p(?:(\d+)d)?(?:t(?:(\d+)h)?(?:(\d+)m)?(?:(\d+(?:\.\d+)?)s)?)?$",
        r"=\10\2 \10\3 \10\4 \10\5",
    ),
    (r"^(?:=(.*)|.*)$", r"\1"),
)
"""Turns a duration into `DAYS HOURS MINUTES SECONDS`, and any other text into ""."""


class Quantity(NamedTuple):
    """A cell read as a number with a unit."""

    values: dict[str, float]
    """Its value under each decimal mark, "." or ",", that makes a number of it. 12% is 0.12."""
    unit: str


def parse_quantity(cell: str) -> Quantity:
    """Returns the cell's possible values, of which other text has none, and its unit."""
    if isinstance(cell, Number):
        unit = "%" if isinstance(cell, Percentage) else ""
        return Quantity(dict.fromkeys(".,", float(cell)), unit)
    text = normalize_cell(cell)
    if not _DIGIT_OR_DASH.search(text):  # This only saves time, on a column of prose.
        return Quantity({}, "")
    if duration := apply_rewrites(text, DURATION_PARTS).split():
        parts = zip(duration, PARTS_IN_A_DAY, strict=True)
        days = sum(float(part) / in_a_day for part, in_a_day in parts)
        return Quantity(dict.fromkeys(".,", days), DAY)
    digits_and_unit = apply_rewrites(text, DIGITS_AND_UNIT)
    unit = apply_rewrites(digits_and_unit, UNIT)
    divisor = 100 if unit == "%" else 1
    values = {}
    for mark, rewrites in FLOAT.items():
        if float_text := apply_rewrites(digits_and_unit, rewrites):
            values[mark] = float(float_text) / divisor
    return Quantity(values, unit)


def is_plain_unit(unit: str) -> bool:
    """Whether the unit is none, a currency or percent, and so no unit of measure such as kg."""
    return bool(re.fullmatch(PLAIN_UNIT, unit))


def number_readings(cell: str) -> dict[str, float]:
    """Returns the cell's value under each decimal mark, or nothing if it has a unit of measure."""
    values, unit = parse_quantity(cell)
    return values if is_plain_unit(unit) else {}


def is_number(cell: str) -> bool:
    """Whether the cell is a number as Python or as people write it, with no unit of measure."""
    return is_float(cell) or bool(number_readings(cell))


def is_float(text: str) -> bool:
    """Whether Python's `float` reads the text."""
    try:
        float(text)
    except ValueError:
        return False
    return True
