"""`--tolerance`: how wide an interval may be before its case needs a person."""

from typing import NamedTuple, Self

from tf_records.errors import InputError
from tf_records.tables.typed_numbers import readings


class Tolerance(NamedTuple):
    size: float
    is_share: bool
    """Of the value; otherwise `size` is an amount."""

    @classmethod
    def read(cls, typed: str | float) -> Self:
        """A flag is typed with a decimal point, unless only a decimal comma makes sense of it."""
        text = str(typed).strip()
        by_mark = readings(text)
        size = by_mark.get(".", by_mark.get(",", 0.0))
        if not 0 < size < float("inf"):
            raise InputError(
                f"--tolerance={typed} is not a width above zero. Give an amount, such as 500, or "
                "a share of the value, such as 25%."
            )
        return cls(size, text.endswith("%"))
