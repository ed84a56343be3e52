"""Ordering cases in time, and choosing the cut after which they are held out."""

from typing import Any, NamedTuple

import numpy as np

_CUTS_TRIED = 100
# A cut is worth its held-out cases times its teaching cases to this power. So where every group
# spans all dates, a quarter of the groups are held out, on the latest quarter of the time.
_TEACHING_POWER = 3
# What is left of that if a teaching case is as late as a held-out one. So the latest date is held
# out whole if it has between about a twentieth and a third of the cases.
_WORTH_OUT_OF_ORDER = 0.45


class Cut(NamedTuple):
    """Marks by case. A case with neither mark is on the other side of the cut from its group."""

    teaches: np.ndarray
    is_held_out: np.ndarray


def shares_before(dates: Any, among: Any) -> np.ndarray:
    """For each date, the share of `among` that is earlier. Those of the same day count half."""
    ranked = np.sort(among)
    return (ranked.searchsorted(dates) + ranked.searchsorted(dates, "right")) / (2 * len(ranked))


def moments(dates: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Ranks cases by date, and those of one date by their group's number."""
    days = np.unique(dates, return_inverse=True)[1]
    return days * (int(groups.max()) + 1) + groups


def best_cut(
    dates: np.ndarray, groups: np.ndarray, wanted: int, counts: np.ndarray, must_teach: np.ndarray
) -> Cut:
    """Holds out about `wanted` of the latest cases, and lets earlier cases of other groups teach.

    `groups` are numbers from 0, whose order decides where a date has to be divided. Only the cases
    marked in `counts` are counted. A case that `must_teach` does so whatever its date.
    """
    times = moments(dates, groups)
    best_worth, best = 0.0, Cut(np.ones(len(dates), bool), np.zeros(len(dates), bool))
    for start, divides_a_date in _starts(dates, times, counts):
        is_late = times >= start
        cut = _cut_at(is_late, groups, wanted, counts, must_teach)
        teaching = np.sum(cut.teaches & counts & ~is_late)
        worth = _worth(np.sum(cut.is_held_out & counts), teaching, wanted)
        if divides_a_date or (is_late & must_teach).any():
            worth *= _WORTH_OUT_OF_ORDER
        if worth > best_worth:
            best_worth, best = worth, cut
    return best


def _starts(dates: np.ndarray, times: np.ndarray, counts: np.ndarray) -> list[tuple[int, bool]]:
    """Returns the moments at which the held-out time may start, and whether each divides a date."""
    order = np.flatnonzero(counts)[np.argsort(times[counts])]
    if not len(order):
        return []
    tried = order[np.arange(_CUTS_TRIED) * len(order) // _CUTS_TRIED]
    divides_a_date = dict.fromkeys(times[tried].tolist(), True)
    for date in np.unique(dates[tried]):
        for is_late in (dates >= date, dates > date):
            if is_late.any():
                divides_a_date[int(times[is_late].min())] = False
    return sorted(divides_a_date.items(), reverse=True)


def _cut_at(
    is_late: np.ndarray, groups: np.ndarray, wanted: int, counts: np.ndarray, must_teach: np.ndarray
) -> Cut:
    """Holds out the groups that have only late cases, and as many of the others as pays."""
    late = np.bincount(groups, counts & is_late)
    early = np.bincount(groups, counts & ~is_late)
    may_be_held = (np.bincount(groups, is_late) > 0) & (np.bincount(groups, must_teach) == 0)
    is_held = may_be_held & (early == 0)

    on_both_sides = np.flatnonzero(may_be_held & (early > 0) & (late > 0))
    costs = early[on_both_sides] / late[on_both_sides]
    cheapest_first = on_both_sides[np.argsort(costs, kind="stable")]
    held_out = np.cumsum([late[is_held].sum(), *late[cheapest_first]])
    teaching = early.sum() - np.cumsum([0, *early[cheapest_first]])
    is_held[cheapest_first[: np.argmax(_worth(held_out, teaching, wanted))]] = True
    return Cut(must_teach | (~is_held[groups] & ~is_late), is_held[groups] & is_late)


def _worth(held_out: Any, teaching: Any, wanted: int) -> Any:
    return np.minimum(held_out, wanted) * np.float64(teaching) ** _TEACHING_POWER
