"""Numbers as people type them: 1,200.5 and 1.200,5 and 1 200 and €3 and (4.50) and 12%."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from tf_records.sources.cells import Number

_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_CURRENCY = r"(?:[A-Z]{0,2}\$|[¢-¥\u20a0-\u20bf])"
_AMOUNT = re.compile(
    rf"([-+]?)\s*(?:{_CURRENCY}\s*([-+]?))?([\d.,' ]*\d[.,]?(?:[eE][-+]?\d+)?)\s*(%|{_CURRENCY})?"
)
# Indian grouping has twos before the last three.
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' ])(?:(?:\d{3}\1)*|(?:\d{2}\1)*)\d{3}")
_MAYBE_THOUSANDS = re.compile(r"[.,]\d{3}(?!\d)")
_NOT_PLAIN = re.compile(r",|\.\d{3}\.")


def readings(text: str) -> dict[str, float]:
    """The value under each decimal mark, `.` or `,`, that makes a number of the text."""
    if isinstance(text, Number):
        return dict.fromkeys(".,", float(text))
    text = unicodedata.normalize("NFKC", text).translate(_SIGNS).strip()
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    if not (match := _AMOUNT.fullmatch(text)) or (match[1] and match[2]):
        return {}
    values = {}
    for mark in ".,":
        whole, _, fraction = match[3].strip().partition(mark)
        if grouped := _GROUPED.fullmatch(whole):
            whole = whole.replace(grouped[1], "")
        plain = f"{match[1] or match[2] or ''}{whole}" + f".{fraction}" * bool(fraction)
        if "." not in whole and is_float(plain):
            values[mark] = float(plain) / (100 if match[4] == "%" else 1)
    return values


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
