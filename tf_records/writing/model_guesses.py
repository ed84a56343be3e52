"""Finding the amounts in a table that are a model's own answers, and so no truth."""

import math
import statistics
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

from tf_records.reviews import ANSWER, MODEL_VALUE, review_in
from tf_records.tables.typed_numbers import readings

# A model writes seven digits. Zeros at the end are dropped, so a tenth of its answers have six.
_MODEL_DIGITS = 7
_SAME_WITHIN = 1e-5
_MOST_BENDS = 200


class StatedAmount(NamedTuple):
    case_id: str
    amount: float
    metadata: Mapping[str, str]


class _Suspect(NamedTuple):
    """An amount that lies where a model's value would, in the interval that the model gave."""

    case_id: str
    amount: float
    low: float
    high: float


def guessed_cases(stated: Iterable[StatedAmount], prefix: str) -> list[str]:
    """Returns the ids of the cases whose amount for one target only repeats the model's."""
    guessed, suspects = [], []
    for case_id, amount, metadata in stated:
        # The first is a column of reviewed.csv, and the second of what `predict` writes.
        answered = metadata.get(prefix + MODEL_VALUE)
        if prefix + "value_low" in metadata:
            answered = metadata.get(prefix + "value")
        if answered is not None:
            # A person may well type a round amount, such as 0, that the model gave too.
            if amount in readings(answered).values() and _digits(amount) >= _MODEL_DIGITS - 2:
                guessed.append(case_id)
        elif suspect := _as_suspect(case_id, amount, metadata, prefix):
            suspects.append(suspect)
    return guessed + _centres_of_their_intervals(suspects)


def _as_suspect(
    case_id: str, amount: float, metadata: Mapping[str, str], prefix: str
) -> _Suspect | None:
    review = review_in(metadata)
    if not review or review.is_spot_check:  # A spot check's page offered no amount.
        return None
    try:
        low, high = map(float, metadata.get(prefix + ANSWER, "").split(" to "))
    except ValueError:
        return None
    least, most = low, high
    if low > 0:
        least, most = math.sqrt(low * high), (low + high) / 2
    slack = _SAME_WITHIN * abs(amount)
    return _Suspect(case_id, amount, low, high) if least - slack <= amount <= most + slack else None


def _centres_of_their_intervals(suspects: list[_Suspect]) -> list[str]:
    """Tells guesses from typed amounts on a version 3 page, which saved only the model's interval.

    The model's value is the centre of that interval on the scale log(1 + bend * amount), with one
    bend for all cases. So a bend on which two long amounts agree is the model's. Where there is
    none, or an interval was cut off at zero, only the number of digits tells.
    """
    long = [it for it in suspects if _digits(it.amount) >= _MODEL_DIGITS - 1 and it.low > 0]
    bends = [
        bend
        for bend in map(_bend, long[:_MOST_BENDS])
        if sum(_is_centre(suspect, bend) for suspect in long) > 1
    ]
    fewest_digits = _MODEL_DIGITS - (2 if bends else 1)

    def is_guess(suspect: _Suspect) -> bool:
        if bends and suspect.low > 0:
            return any(_is_centre(suspect, bend) for bend in bends)
        return _digits(suspect.amount) >= fewest_digits

    guesses = [suspect for suspect in suspects if is_guess(suspect)]
    if guesses:
        # This reviewer did press Enter. A model's 0 comes with a lower interval than usual.
        usual_high = statistics.median(guess.high for guess in guesses)
        guesses += [it for it in suspects if it.amount == it.low == 0 and it.high < usual_high]
    return [guess.case_id for guess in guesses]


def _bend(suspect: _Suspect) -> float:
    _, value, low, high = suspect
    above_geometric_mean = max(value**2 - low * high, 1e-12 * value**2)
    return max(low + high - 2 * value, 0) / above_geometric_mean


def _is_centre(suspect: _Suspect, bend: float) -> bool:
    _, amount, low, high = suspect
    root = math.sqrt((1 + bend * low) * (1 + bend * high))
    centre = (low + high + bend * low * high) / (1 + root)
    return math.isclose(amount, centre, rel_tol=_SAME_WITHIN)


def _digits(amount: float) -> int:
    """Counts the significant digits, without zeros at the end."""
    return len(Decimal(repr(amount)).normalize().as_tuple().digits)
