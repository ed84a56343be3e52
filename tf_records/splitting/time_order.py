"""Ordering cases in time, and choosing the cut after which they are held out."""

from typing import Any, NamedTuple

import numpy as np

_CUTS_TRIED = 100
# A cut is worth its held-out cases times its training cases to this power. So where every group
# spans all dates, a quarter of the groups are held out, on the latest quarter of the time.
_TRAINING_POWER = 3
# The factor on a cut's worth if a training case is as late as a held-out one. With it, the latest
# date is held out whole if it has between about a twentieth and a third of the cases.
_WORTH_OUT_OF_ORDER = 0.45


class Cut(NamedTuple):
    """Two [cases] bool arrays. A case in neither is on the other side of the cut from its group."""

    is_training: np.ndarray
    """Whether the case is trained on."""
    is_held_out: np.ndarray


class _Start(NamedTuple):
    """A place at which the held-out time may start."""

    rank: int
    """The rank in time of the first late case."""
    divides_a_date: bool


def shares_before(dates: Any, among: Any) -> np.ndarray:
    """Returns, for each date, the share of `among` that is earlier. The same day counts half."""
    ranked = np.sort(among)
    earlier = ranked.searchsorted(dates)
    earlier_or_same = ranked.searchsorted(dates, "right")
    return (earlier + earlier_or_same) / (2 * len(ranked))


def time_ranks(dates: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns [cases] int that sort the cases by date, and within a date by group number."""
    _, day_numbers = np.unique(dates, return_inverse=True)
    return day_numbers * (int(groups.max()) + 1) + groups


def best_cut(
    dates: np.ndarray,
    groups: np.ndarray,
    wanted: int,
    is_counted: np.ndarray,
    must_train: np.ndarray,
) -> Cut:
    """Holds out about `wanted` of the latest cases, and trains on earlier cases of other groups.

    Args:
        dates: [cases], in a form that sorts by time.
        groups: [cases] numbers from 0, whose order decides where a date has to be divided.
        wanted: How many cases to hold out.
        is_counted: [cases] bool, the cases that count towards the size of either side.
        must_train: [cases] bool, the cases that are trained on whatever their date.
    """
    ranks = time_ranks(dates, groups)
    best = Cut(is_training=np.ones(len(dates), bool), is_held_out=np.zeros(len(dates), bool))
    best_worth = 0.0
    for start in _possible_starts(dates, ranks, is_counted):
        is_late = ranks >= start.rank
        cut = _cut_before(is_late, groups, wanted, is_counted, must_train)
        held_out_count = np.sum(cut.is_held_out & is_counted)
        training_count = np.sum(cut.is_training & is_counted & ~is_late)
        worth = _worth(held_out_count, training_count, wanted)
        if start.divides_a_date or (is_late & must_train).any():
            worth *= _WORTH_OUT_OF_ORDER
        if worth > best_worth:
            best, best_worth = cut, worth
    return best


def _possible_starts(dates: np.ndarray, ranks: np.ndarray, is_counted: np.ndarray) -> list[_Start]:
    """Returns the points in time at which to try starting the held-out cases, the latest first.

    They are evenly spaced through the counted cases. Since such a point may divide a date, the
    start of that date and of the next are tried too.
    """
    in_time_order = np.flatnonzero(is_counted)[np.argsort(ranks[is_counted])]
    if not len(in_time_order):
        return []
    tried = in_time_order[np.arange(_CUTS_TRIED) * len(in_time_order) // _CUTS_TRIED]
    divides_a_date = dict.fromkeys(ranks[tried].tolist(), True)
    for date in np.unique(dates[tried]):
        for is_late in (dates >= date, dates > date):
            if is_late.any():
                divides_a_date[int(ranks[is_late].min())] = False
    return [_Start(rank, divides_a_date[rank]) for rank in sorted(divides_a_date, reverse=True)]


def _cut_before(
    is_late: np.ndarray,
    groups: np.ndarray,
    wanted: int,
    is_counted: np.ndarray,
    must_train: np.ndarray,
) -> Cut:
    """Returns the best cut for one start in time, from which on the cases are `is_late`.

    The groups that have only late cases are held out. Holding out a group that is on both sides
    gains its late cases, and costs training its early ones, so the cheapest of those are added up
    to the greatest `_worth`. The other arguments are `best_cut`'s.
    """
    late_counts = np.bincount(groups, is_counted & is_late)
    early_counts = np.bincount(groups, is_counted & ~is_late)
    may_be_held = (np.bincount(groups, is_late) > 0) & (np.bincount(groups, must_train) == 0)
    is_group_held = may_be_held & (early_counts == 0)

    on_both_sides = np.flatnonzero(may_be_held & (early_counts > 0) & (late_counts > 0))
    costs = early_counts[on_both_sides] / late_counts[on_both_sides]
    cheapest_first = on_both_sides[np.argsort(costs, kind="stable")]
    # The sizes of the two sides, after holding out none, one, two... of those groups.
    held_out_counts = np.cumsum([late_counts[is_group_held].sum(), *late_counts[cheapest_first]])
    training_counts = early_counts.sum() - np.cumsum([0, *early_counts[cheapest_first]])
    best_number = np.argmax(_worth(held_out_counts, training_counts, wanted))
    is_group_held[cheapest_first[:best_number]] = True

    is_in_held_group = is_group_held[groups]
    return Cut(
        is_training=must_train | (~is_in_held_group & ~is_late),
        is_held_out=is_in_held_group & is_late,
    )


def _worth(held_out_count: Any, training_count: Any, wanted: int) -> Any:
    """Scores a cut by the sizes of its two sides, which may be arrays. Higher is better.

    Held-out cases beyond `wanted` add nothing.
    """
    return np.minimum(held_out_count, wanted) * np.float64(training_count) ** _TRAINING_POWER
