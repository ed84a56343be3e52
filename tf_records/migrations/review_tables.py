"""Tells a model's amounts from a reviewer's in the reviewed.csv of a version 3 page.

That page filled in the model's amount, which a reviewer could accept by pressing Enter, and saved
only the model's interval beside it.

The model's amount is the centre of that interval on the scale log(1 + bend * amount), with one bend
for all cases. So a bend on which two amounts of many digits agree is the model's. Where there is
none, or an interval was cut off at zero, only the number of digits tells.
"""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from tf_records.reviews import (
    ANSWER,
    MODEL_DIGITS,
    StatedAmount,
    review_in,
    significant_digits,
)

_RELATIVE_TOLERANCE = 1e-5
_MOST_BENDS_TRIED = 200


class _Suspect(NamedTuple):
    """An amount that lies where a model's would, in the interval that the model gave."""

    case_id: str
    amount: float
    low: float
    high: float


def accepted_guesses(stated: Iterable[StatedAmount], prefix: str) -> list[str]:
    """Returns the ids of the cases whose amount is the model's, which a reviewer only accepted.

    `prefix` starts the names of the target's columns, as in "cost.", and is "" for a lone target.
    """
    suspects = list(filter(None, (_as_suspect(amount, prefix) for amount in stated)))
    bends = _shared_bends(suspects)
    # A shared bend proves that some amounts are the model's, so fewer digits are evidence enough.
    fewest_digits = MODEL_DIGITS - 2 if bends else MODEL_DIGITS - 1

    def is_guess(suspect: _Suspect) -> bool:
        if bends and suspect.low > 0:
            return any(_is_centre(suspect, bend) for bend in bends)
        return significant_digits(suspect.amount) >= fewest_digits

    guesses = [suspect for suspect in suspects if is_guess(suspect)]
    if guesses:
        # This reviewer did accept the model's amounts, so a 0 may be the model's too, though its
        # digits can't show that. It is taken to be if its interval ends lower than is usual.
        usual_high = statistics.median(guess.high for guess in guesses)
        zeros = [suspect for suspect in suspects if suspect.amount == suspect.low == 0]
        guesses += [zero for zero in zeros if zero.high < usual_high]
    return [guess.case_id for guess in guesses]


def _as_suspect(stated: StatedAmount, prefix: str) -> _Suspect | None:
    """Returns the amount with the model's interval, or None if it can't be the model's.

    It can be only if the page offered an amount, and some bend makes it the interval's centre.
    """
    review = review_in(stated.metadata)
    if not review or review.is_spot_check:  # A spot check's page offered no amount.
        return None
    try:
        low, high = map(float, stated.metadata.get(prefix + ANSWER, "").split(" to "))
    except ValueError:
        return None
    least, most = low, high
    if low > 0:  # The centre then lies between the geometric and the arithmetic mean.
        least = math.sqrt(low * high)
        most = (low + high) / 2
    slack = _RELATIVE_TOLERANCE * abs(stated.amount)
    if least - slack <= stated.amount <= most + slack:
        return _Suspect(stated.case_id, stated.amount, low, high)
    return None


def _shared_bends(suspects: Iterable[_Suspect]) -> list[float]:
    """Returns the bends that explain more than one amount of many digits."""
    precise = [
        suspect
        for suspect in suspects
        if significant_digits(suspect.amount) >= MODEL_DIGITS - 1 and suspect.low > 0
    ]
    bends = map(_bend, precise[:_MOST_BENDS_TRIED])
    return [bend for bend in bends if sum(_is_centre(suspect, bend) for suspect in precise) > 1]


def _bend(suspect: _Suspect) -> float:
    """Returns the bend at which the amount is the centre of its interval.

    That solves (1 + bend * amount)**2 = (1 + bend * low) * (1 + bend * high).
    """
    _, amount, low, high = suspect
    above_geometric_mean = max(amount**2 - low * high, 1e-12 * amount**2)
    return max(low + high - 2 * amount, 0) / above_geometric_mean


def _is_centre(suspect: _Suspect, bend: float) -> bool:
    """Whether the amount is the centre of its interval on the scale with this bend."""
    _, amount, low, high = suspect
    # The centre is (root - 1) / bend, written here in a form that also holds for a bend of 0.
    root = math.sqrt((1 + bend * low) * (1 + bend * high))
    centre = (low + high + bend * low * high) / (1 + root)
    return math.isclose(amount, centre, rel_tol=_RELATIVE_TOLERANCE)
