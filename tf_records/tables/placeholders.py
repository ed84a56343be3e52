"""Values that databases and people put where they mean a blank, such as -999 and 9999-12-31."""

import re
from collections.abc import Collection
from statistics import median

from tf_records.bag import ColumnKind

_NUMBER = re.compile(r"-?9{2,}(\.9+0?)?|-[19]")
# The ends of the calendars of SQL Server, Excel, Unix and others, and what people make up.
_DATE = re.compile(
    r"(0001|1753|1800|1900|1901|1904|1970|2100)-01-01|1899-12-3[01]|(1969|2\d99)-12-31|2079-06-06|"
    r"(2999|[3-9]\d{3})-.*"
)
_YEARS_APART = 5
_TIMES_APART, _FEWEST_TO_JUDGE = 10, 8


def placeholders_among(kind: ColumnKind, values: Collection[str]) -> list[str]:
    """Those of a column's canonical `values` that look like one, and stand apart from the rest."""
    suspects = set(filter((_DATE if kind == "date" else _NUMBER).fullmatch, values))
    others = [value for value in values if value not in suspects]
    stands_apart = _date_stands_apart if kind == "date" else _number_stands_apart
    return sorted(value for value in suspects if stands_apart(value, others))


def _date_stands_apart(day: str, others: Collection[str]) -> bool:
    years = {int(other[:4]) for other in others}
    return not years or not min(years) - _YEARS_APART <= int(day[:4]) <= max(years) + _YEARS_APART


def _number_stands_apart(text: str, others: Collection[str]) -> bool:
    value, rest = float(text), list(map(float, others))
    if value < 0 <= min(rest, default=0):
        # Among small numbers, -1 is as likely a floor or a score.
        return value < -9 or median(rest or [0]) >= 2 * _TIMES_APART * -value
    is_huge = abs(value) >= max(99, _TIMES_APART * max(map(abs, rest), default=0))
    return is_huge and len(rest) >= _FEWEST_TO_JUDGE
