"""Dates as people type them: 2025-03-04 and 4/3/25 and 4.3.2025 and March 4th, 2025."""

import re
from contextlib import suppress
from datetime import date

_MONTHS = (
    "january januar janvier enero",
    "february februar février febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
)
_TIME = re.compile(r"(?:t|,? (?:at )?)\d{1,2}:\d\d[\d:.]* ?(?:[ap]m)? ?(?:z|utc|gmt|[-+][\d:]+)?$")
_FILLER = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th|er)\b|\b(?:of|de)\b"
)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)[.日]?")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")
_YEAR_AND_MONTH = re.compile(r"((?:19|20)\d\d)[-/](\d\d)()")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_LONGEST = 48


def date_readings(text: str) -> dict[bool, date]:
    """The date with the day first (True) and with the month first, where each makes one."""
    if len(text) > _LONGEST:
        return {}
    text = _FILLER.sub(" ", _TIME.sub("", text.casefold())).strip(" ,.")
    if match := _YEAR_LAST.fullmatch(text):
        first, _, second, year = match.groups()
        orders = {True: (year, second, first), False: (year, first, second)}
    else:
        parts = _year_first(text) or _with_month_name(text)
        orders = dict.fromkeys((True, False), parts) if parts else {}
    dates = {}
    for day_first, (year, month, day) in orders.items():
        with suppress(ValueError):
            dates[day_first] = date(_full_year(year), int(month), int(day or 1))
    return dates


def _year_first(text: str) -> tuple[str, str, str] | None:
    match = (
        _YEAR_FIRST.fullmatch(text) or _COMPACT.fullmatch(text) or _YEAR_AND_MONTH.fullmatch(text)
    )
    return (match[1], match[2], match[3]) if match else None


def _with_month_name(text: str) -> tuple[str, str, str] | None:
    words, numbers = re.findall(r"[^\W\d]+", text), re.findall(r"\d+", text)
    if len(words) != 1 or len(words[0]) < 3 or len(numbers) not in (1, 2):
        return None
    months = [at for at, names in enumerate(_MONTHS, 1) if f" {words[0]}" in f" {names}"]
    year, day = [*(numbers if len(numbers[0]) == 4 else numbers[::-1]), ""][:2]
    if len(months) != 1 or len(year) not in ((2, 4) if day else (4,)) or len(day) > 2:
        return None
    return year, str(months[0]), day


def _full_year(year: str) -> int:
    """Two digits run from 1969 to 2068, as in POSIX."""
    return int(year) + (0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000)
