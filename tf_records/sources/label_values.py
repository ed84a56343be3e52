"""Reads a label as the number, price, date or time that a spreadsheet or pandas takes it for.

Those programs write such a value back in their own way, so 007 returns as 7. Comparing values finds
the class that such a label came from. Unlike a column of inputs, labels have no inferred decimal
mark or order of day and month, so nothing here may depend on one.
"""

import re
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from tf_records.sources.names import label_key, label_spelling
from tf_records.tables.date_grammar import date_readings

# Not 1,200, whose comma may mark thousands, nor 2e5, which may be a code.
_NUMBER = re.compile(r"[-+]?(?:[0-9]+|[0-9]*\.[0-9]+(?:e[-+][0-9]{2})?|[0-9]+,[0-9]{1,2})")
_WITH_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?")
_CURRENCY = re.compile("[$€£¥]")
_TIME = re.compile(r"(?:^|(?<=[0-9])[ t])([0-9]{1,2}):([0-9]{1,2})(?::([0-9]{2}))?(?: ?([ap])m)?$")
_OTHER_TIME = re.compile(r"[:時]|[0-9]h[0-9]|[ap]m$")
_MONTH_AND_YEAR = re.compile(r"[^\W\d]+[- ][0-9]{2}")
_TWO_NUMBERS = re.compile(r"([0-9]{1,2})[-/]([0-9]{1,2})")
_LEAP_YEAR = 2000


class _Price(NamedTuple):
    """A label such as $1,000."""

    currency: str
    amount: Decimal


class _Moment(NamedTuple):
    """A label that is a date, a time of day, or both."""

    seconds: int
    """Since midnight."""
    day: date | None = None
    day_first: bool | None = None
    """The order that the day was read in. Two labels are compared under one order, so that
    01/02/2024 is never 02/01/2024."""


def number_in(label: str) -> Decimal | None:
    """Returns the number that a label is, if it is one."""
    key = label_key(label)
    return Decimal(key.replace(",", ".")) if _NUMBER.fullmatch(key) else None


def percentage_in(label: str) -> Decimal | None:
    """Returns 0.1 for 10%, and None for a label that is no percentage."""
    key = label_key(label)
    number = number_in(key.removesuffix("%")) if key.endswith("%") else None
    return None if number is None else number / 100


def have_one_value(first: str, second: str) -> bool:
    """Whether two labels may be one value in two spellings, as 007 and 7, or $10 and 10, are.

    That is, a spreadsheet or pandas that read one of them may have written the other.
    """
    if not (_has_digits(first) and _has_digits(second)):
        return False
    if not _possible_values(first).isdisjoint(_possible_values(second)):
        return True
    return _may_be_saved_as(first, second) or _may_be_saved_as(second, first)


def _has_digits(label: str) -> bool:
    return any(map(str.isdigit, label))


@lru_cache(maxsize=2**16)
def _possible_values(label: str) -> frozenset[Decimal | _Price | _Moment]:
    """Returns each value that the label can be read as."""
    key = label_key(label)
    for value in (_amount_in(key), percentage_in(key), _price_in(key)):
        if value is not None:
            return frozenset([value])
    return frozenset(_moments_in(label_spelling(label).casefold()))


def _amount_in(key: str) -> Decimal | None:
    """Returns the number in a label's key, which may have commas for thousands."""
    return Decimal(key.replace(",", "")) if _WITH_THOUSANDS.fullmatch(key) else number_in(key)


def _price_in(key: str) -> _Price | None:
    """Returns the price in a label's key, if it is a number with one currency sign."""
    currencies = _CURRENCY.findall(key)
    amount = _amount_in(_CURRENCY.sub("", key))
    return _Price(currencies[0], amount) if len(currencies) == 1 and amount is not None else None


def _moments_in(text: str) -> list[_Moment]:
    """Returns the moments that a lower-case text can be. A date alone is its midnight.

    There are two where the day can be read both first and second, and none for other text.
    """
    day_text, seconds = text, 0
    if time := _TIME.search(text):
        hours, minutes, seconds = (int(part or 0) for part in time.groups()[:3])
        if half_of_day := time[4]:
            hours = hours % 12 + (12 if half_of_day == "p" else 0)
        seconds += 3600 * hours + 60 * minutes
        day_text = text[: time.start()]
    elif _OTHER_TIME.search(text):  # `date_readings` would drop a time that is written so.
        return []
    if not day_text:
        return [_Moment(seconds)]
    # A spreadsheet shows the first day of a month as jan-24.
    if _MONTH_AND_YEAR.fullmatch(day_text):
        day_text = f"1 {day_text}"
    return [_Moment(seconds, day, day_first) for day_first, day in date_readings(day_text).items()]


@lru_cache(maxsize=2**16)
def _may_be_saved_as(typed: str, saved: str) -> bool:
    """Whether a spreadsheet may turn the label `typed` into `saved`, which has another value.

    It does so in two ways. A price loses its currency, so $10 becomes 10. And a range is taken for
    a date, so 3-5 becomes 5 March or 3 May.
    """
    if price := _price_in(label_key(typed)):
        return price.amount == _amount_in(label_key(saved))
    two_numbers = _TWO_NUMBERS.fullmatch(label_key(typed))
    if not two_numbers or _TWO_NUMBERS.fullmatch(label_key(saved)) or number_in(saved) is not None:
        return False
    text = label_spelling(saved).casefold()
    # A spreadsheet may show a date without its year. A leap year has every day.
    days = date_readings(text) or date_readings(f"{text} {_LEAP_YEAR}")
    day_and_month = sorted(map(int, two_numbers.groups()))
    return any(sorted([day.day, day.month]) == day_and_month for day in days.values())
