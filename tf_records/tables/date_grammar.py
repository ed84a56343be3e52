"""Dates as people type them: 2025-03-04, 4/3/25, 4. März 2025, March 4th, 2025 and 2025年3月4日."""

from contextlib import suppress
from datetime import date
from functools import lru_cache

from tf_records.tables.grammar import Rewrites, apply_rewrites, normalize_cell

# English, German, French, Spanish, Italian, Portuguese and Dutch, without accents.
_MONTHS = (
    "january januar janner janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz maerz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_WEEKDAY = (
    "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|[a-z]+(?:tag|dag|di)|mittwoch|dimanche|"
    "lunes|martes|miercoles|jueves|viernes|sabado|domingo"
)
_GAP = "[-/., ]+"
_SMALL = r"(\d\d?)"  # a day or a month
_YEAR = r"(\d{4}|\d\d)"
_RECENT_YEAR = r"((?:19|20)\d\d)"


def _month_pattern(month: int) -> str:
    """Returns a pattern for a month's names, and those abbreviations that fit no other month."""
    prefixes_by_month = [_prefixes(names.split()) for names in _MONTHS]
    prefixes = prefixes_by_month.pop(month - 1)
    return "|".join(sorted(prefixes.difference(*prefixes_by_month)))


def _prefixes(names: list[str]) -> set[str]:
    """Returns each name, and each start of one that has three letters or more."""
    return {name[:end] for name in names for end in range(3, len(name) + 1)}


DATE_PARTS: Rewrites = (
    # Drop what says nothing of the day: a time, a weekday, "of", and the "th" of "4th".
    (r"^[=?].*|\([^\d]\)|[ \t]+", " "),
    ("[年月日년월일]", " "),
    (r"(?:t|,? +(?:at |um |a )?)(?:\d\d?[:h時]\d\d.*|\d\d? ?[ap]m *)$", ""),
    (rf"^ *(?:{_WEEKDAY})\b|\b(?:of|de|del|den|le)\b", " "),
    (r"(\d)(?:st|nd|rd|th|er)\b", r"\1"),
    # The name of a month becomes m1 to m12.
    ("([a-z]+)", r" \1 "),
    *((f" (?:{_month_pattern(month)}) ", f" m{month} ") for month in range(1, 13)),
    ("^[., ]+|[., ]+$", ""),
    # Put the year first, in turn for 4/3/25, 2025-03-04, 20250304, 4 m3 2025 and m3 4 2025.
    (rf"^{_SMALL}[-/. ]+{_SMALL}[-/. ]+{_YEAR}$", r"?\3 \1 \2"),
    (rf"^(\d{{4}}){_GAP}m?{_SMALL}{_GAP}{_SMALL}$", r"=\1 \2 \3"),
    (r"^((?:19|20)\d\d|9999)(\d\d)(\d\d)$", r"=\1 \2 \3"),
    (rf"^{_SMALL}{_GAP}m{_SMALL}{_GAP}{_YEAR}$", r"=\3 \2 \1"),
    (rf"^m{_SMALL}{_GAP}{_SMALL}{_GAP}{_YEAR}$", r"=\3 \1 \2"),
    # A month alone stands for its first day.
    (rf"^{_RECENT_YEAR}(?:[-/ ]+|{_GAP}m){_SMALL}$", r"=\1 \2 1"),
    (rf"^(?:{_SMALL}[-/]|m{_SMALL}{_GAP}){_RECENT_YEAR}$", r"=\3 \1\2 1"),
    # Two digits run from 1969 to 2068, as in POSIX.
    (r"^([=?])(69|[7-9]\d) ", r"\119\2 "),
    (r"^([=?])(\d\d) ", r"\120\2 "),
)
"""Turns a date into `=YEAR MONTH DAY`, or `?YEAR FIRST SECOND` if either may be the day."""

_KEEP_IF_ORDERED = (r"^(?:=(\d{4} \d\d? \d\d?)|.*)$", r"\1")
YEAR_MONTH_DAY: dict[bool, Rewrites] = {
    True: ((r"^\?(\d+) (\d+) (\d+)$", r"=\1 \3 \2"), _KEEP_IF_ORDERED),
    False: ((r"^\?", "="), _KEEP_IF_ORDERED),
}
"""Turns those parts into `YEAR MONTH DAY`, and any other text into "".

The key says whether FIRST is the day in `?YEAR FIRST SECOND`.
"""

WITH_POINTS = r" *\d\d?\. ?\d\d?\..*"
"""Matches a date such as 03.04.2025. Wherever dates are written so, the day comes first."""


@lru_cache(maxsize=2**16)
def date_readings(cell: str) -> dict[bool, date]:
    """Returns the date with the day first (key True) and with the month first (False).

    An order that makes no real date is left out, so the result is empty for other text.
    """
    text = normalize_cell(cell)
    if not any(map(str.isdecimal, text)):  # This only saves time, on a column of prose.
        return {}
    parts = apply_rewrites(text, DATE_PARTS)
    dates = {}
    for day_first, rewrites in YEAR_MONTH_DAY.items():
        if year_month_day := apply_rewrites(parts, rewrites):
            with suppress(ValueError):
                dates[day_first] = date(*map(int, year_month_day.split()))
    return dates
