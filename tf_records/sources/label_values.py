"""The value that a spreadsheet or pandas sees in a label, and then writes in its own way."""

import re
from datetime import date
from decimal import Decimal
from functools import lru_cache

from tf_records.sources.names import label_key, label_spelling
from tf_records.tables.typed_dates import date_readings

# A comma before three digits may mark thousands, and 2e5 may be a code.
_NUMBER = re.compile(r"[-+]?(?:[0-9]+|[0-9]*\.[0-9]+(?:e[-+][0-9]{2})?|[0-9]+,[0-9]{1,2})")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?")
_CURRENCY = re.compile("[$€£¥]")
_TIME = re.compile(r"(?:^|(?<=[0-9])[ t])([0-9]{1,2}):([0-9]{1,2})(?::([0-9]{2}))?(?: ?([ap])m)?$")
_MONTH_AND_YEAR = re.compile(r"[^\W\d]+[- ][0-9]{2}")
_TWO_NUMBERS = re.compile(r"([0-9]{1,2})[-/]([0-9]{1,2})")
_LEAP_YEAR = 2000


def number_in(label: str) -> Decimal | None:
    """Returns the number that a label is, if it is one."""
    key = label_key(label)
    return Decimal(key.replace(",", ".")) if _NUMBER.fullmatch(key) else None


def percentage_in(label: str) -> Decimal | None:
    """Returns 0.1 for 10%, and None for a label that is no percentage."""
    key = label_key(label)
    number = number_in(key.removesuffix("%").strip()) if key.endswith("%") else None
    return None if number is None else number / 100


def have_one_value(first: str, second: str) -> bool:
    """Whether a program that read one of these labels may have written the other."""
    if not _values(first).isdisjoint(_values(second)):
        return True
    if not all(map(_has_digits, (first, second))):
        return False
    return _may_become(first, second) or _may_become(second, first)


def _with_spaces(label: str) -> str:
    return label_spelling(label).casefold()


def _has_digits(label: str) -> bool:
    return any(map(str.isdigit, label))


@lru_cache(maxsize=2**16)
def _values(label: str) -> frozenset[object]:
    """Returns each value that the label can be read as."""
    key = label_key(label)
    if not _has_digits(key):
        return frozenset()
    for number in (_amount_in(key), percentage_in(key)):
        if number is not None:
            return frozenset([number])
    if (price := _price_in(key)) is not None:
        return frozenset([price])
    day, seconds = _without_time(_with_spaces(label))
    if not day:
        return frozenset([("time", seconds)])
    if _MONTH_AND_YEAR.fullmatch(day):
        day = f"1 {day}"
    # Under one order for both, 01/02/2024 is never 02/01/2024.
    return frozenset((*reading, seconds) for reading in date_readings(day).items())


def _amount_in(key: str) -> Decimal | None:
    return Decimal(key.replace(",", "")) if _THOUSANDS.fullmatch(key) else number_in(key)


def _price_in(key: str) -> tuple[str, Decimal] | None:
    signs = _CURRENCY.findall(key)
    amount = _amount_in(_CURRENCY.sub("", key).strip())
    return (signs[0], amount) if len(signs) == 1 and amount is not None else None


def _without_time(key: str) -> tuple[str, int]:
    """Returns the text before a time of day, and that time in seconds. No time is midnight."""
    if not (time := _TIME.search(key)):
        # `date_readings` would drop a time that is written in another way.
        has_other_time = re.search(r"[:時]|[0-9]h[0-9]|[ap]m$", key)
        return ("no date" if has_other_time else key), 0
    hours, minutes, seconds = (int(part or 0) for part in time.groups()[:3])
    if time[4]:
        hours = hours % 12 + (12 if time[4] == "p" else 0)
    return key[: time.start()], 3600 * hours + 60 * minutes + seconds


@lru_cache(maxsize=2**16)
def _may_become(typed: str, saved: str) -> bool:
    """Whether a spreadsheet loses so much of a label: $10 becomes 10, and 3-5 a day of the year."""
    typed, saved_key = label_key(typed), label_key(saved)
    if price := _price_in(typed):
        return price[1] == _amount_in(saved_key)
    numbers = _TWO_NUMBERS.fullmatch(typed)
    if not numbers or _TWO_NUMBERS.fullmatch(saved_key) or number_in(saved) is not None:
        return False
    wanted = sorted(map(int, numbers.groups()))
    return any(sorted([day.day, day.month]) == wanted for day in _days_in(_with_spaces(saved)))


def _days_in(key: str) -> list[date]:
    """Returns the days that a date can be. A spreadsheet may show one without its year."""
    return [*(date_readings(key) or date_readings(f"{key} {_LEAP_YEAR}")).values()]
