"""Target leakage among a few groups, each of whose cases nearly all have the same labels.

The cases of such a group may all show one subject, so they are one piece of evidence. They show how
closely a column follows the classes, and only the groups can show that it is no accident.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

# With more groups than this, target_leakage.py's checks on one case of each group are enough.
_MOST_GROUPS = 100
_MOST_VALUES = 50
_NEARLY_ALL = 0.9
_SHUFFLES = 5_000


def predicts_classes_of_groups(
    values: np.ndarray,
    labels: Sequence[Sequence[str]],
    groups: np.ndarray,
    max_error: float,
    significance: float,
) -> bool:
    """Whether a column predicts a group's class from what its values mean in the other groups.

    Args:
        values: [cases], the column.
        labels: Each case's labels.
        groups: [cases], each case's group number.
        max_error: The share of a class that may be predicted wrongly.
        significance: The level of a permutation test. With the labels shuffled among the groups,
            as many classes must be predicted less often than this.
    """
    group_count = len(set(groups))
    # This check is only for a few groups that have two cases or more on average.
    if group_count > min(_MOST_GROUPS, len(groups) / 2):
        return False
    group_labels = _labels_of_uniform_groups(labels, groups)
    classes = sorted({name for names in group_labels.values() for name in names})
    # Most groups must be uniform in their labels.
    if 2 * len(group_labels) <= group_count or not classes:
        return False
    has_class = np.array([[name in names for names in group_labels.values()] for name in classes])

    distinct, codes = np.unique(values, return_inverse=True)
    counts = np.array(
        [np.bincount(codes[groups == group], minlength=len(distinct)) for group in group_labels]
    )
    value_shares = counts / counts.sum(axis=1, keepdims=True)
    # A harmless category of the groups, such as their region, often matches one class by chance.
    # So such a column counts as a leak only if it predicts every class.
    needed = len(classes) if _is_a_category_of_groups(value_shares, len(classes)) else 1
    commonest = np.argsort(-value_shares.sum(axis=0), kind="stable")[:_MOST_VALUES]
    value_shares = value_shares[:, commonest]

    predicted = _count_predicted_classes(value_shares, has_class, max_error)
    if predicted < needed:
        return False
    random = np.random.default_rng(0)
    as_many_by_chance = 0
    for _ in range(_SHUFFLES):
        shuffled = random.permutation(has_class, axis=1)
        if _count_predicted_classes(value_shares, shuffled, max_error) >= predicted:
            as_many_by_chance += 1
    return as_many_by_chance < significance * _SHUFFLES


def _labels_of_uniform_groups(
    labels: Sequence[Sequence[str]], groups: np.ndarray
) -> dict[int, Sequence[str]]:
    """Returns the labels of each group in which nearly all cases have the same."""
    group_labels: dict[int, Sequence[str]] = {}
    for group in np.unique(groups):
        answers = [tuple(labels[row]) for row in np.flatnonzero(groups == group).tolist()]
        commonest, count = Counter(answers).most_common(1)[0]
        if count >= _NEARLY_ALL * len(answers):
            group_labels[group] = commonest
    return group_labels


def _is_a_category_of_groups(value_shares: np.ndarray, class_count: int) -> bool:
    """Whether the column describes whole groups, with one of a few values each, as a region does.

    `value_shares` is [groups, values]: the share of each group's cases that have each value.
    """
    is_constant_in_groups = value_shares.max(axis=1).mean() >= _NEARLY_ALL
    value_count = len(set(value_shares.argmax(axis=1)))
    return bool(is_constant_in_groups and 2 < value_count <= 2 * class_count)


def _count_predicted_classes(
    value_shares: np.ndarray, has_class: np.ndarray, max_error: float
) -> int:
    """Counts the classes that the column's values predict, leaving out one group at a time.

    Each group votes on each value: for the class if the group has it, and otherwise against,
    weighted by the share of its cases with that value. A case is predicted to have the class if the
    other groups' votes on its value add up to more than zero.

    A class is counted if two or more groups have it and two or more lack it, and its errors, in
    groups, are at most `max_error` times the smaller of those numbers. `value_shares` is [groups,
    values], and `has_class` [classes, groups].
    """
    votes = np.where(has_class, 1, -1)[:, :, None] * value_shares  # [classes, groups, values]
    votes_of_others = votes.sum(axis=1, keepdims=True) - votes
    predicted_shares = np.where(votes_of_others > 1e-9, value_shares, 0).sum(axis=2)
    errors = np.abs(has_class - predicted_shares).sum(axis=1)
    minority_sizes = np.minimum(has_class.sum(axis=1), (~has_class).sum(axis=1))
    return int(np.sum((minority_sizes > 1) & (errors <= max_error * minority_sizes)))
