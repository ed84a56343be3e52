"""Dates as people type them: 2025-03-04, 4/3/25, 4. März 2025, March 4th, 2025 and 2025年3月4日."""

from contextlib import suppress
from datetime import date
from functools import lru_cache

from tf_records.tables.grammar import Rewrites, plain, rewritten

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
_SMALL, _YEAR, _RECENT_YEAR = r"(\d\d?)", r"(\d{4}|\d\d)", r"((?:19|20)\d\d)"


def _month_names(month: int) -> str:
    """Each name, and each start of one that no other month has."""
    starts = [
        {name[:end] for name in names.split() for end in range(3, len(name) + 1)}
        for names in _MONTHS
    ]
    own = starts.pop(month - 1)
    return "|".join(sorted(own.difference(*starts)))


DATE_PARTS: Rewrites = (
    (r"^[=?].*|\([^\d]\)|[ \t]+", " "),
    ("[年月日년월일]", " "),
    (r"(?:t|,? +(?:at |um |a )?)(?:\d\d?[:h時]\d\d.*|\d\d? ?[ap]m *)$", ""),
    (rf"^ *(?:{_WEEKDAY})\b|\b(?:of|de|del|den|le)\b", " "),
    (r"(\d)(?:st|nd|rd|th|er)\b", r"\1"),
    ("([a-z]+)", r" \1 "),
    *((f" (?:{_month_names(month)}) ", f" m{month} ") for month in range(1, 13)),
    ("^[., ]+|[., ]+$", ""),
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
"""Leaves `=YEAR MONTH DAY`, or `?YEAR FIRST SECOND` where the order is open."""

_SETTLED = (r"^(?:=(\d{4} \d\d? \d\d?)|.*)$", r"\1")
YEAR_MONTH_DAY: dict[bool, Rewrites] = {
    True: ((r"^\?(\d+) (\d+) (\d+)$", r"=\1 \3 \2"), _SETTLED),
    False: ((r"^\?", "="), _SETTLED),
}
"""From those parts, with the day first (True) or the month; nothing is left of any other text."""

WITH_POINTS = r" *\d\d?\. ?\d\d?\..*"
"""Where dates are written so, the day comes first."""


@lru_cache(maxsize=2**16)
def date_readings(text: str) -> dict[bool, date]:
    """The date with the day first (True) and with the month first, where each makes one."""
    parts, dates = rewritten(plain(text), DATE_PARTS), {}
    for day_first, rewrites in YEAR_MONTH_DAY.items():
        if numbers := rewritten(parts, rewrites):
            with suppress(ValueError):
                dates[day_first] = date(*map(int, numbers.split()))
    return dates
