"""Whether a column tells the classes of a few groups that each have one answer.

The cases of such a group may all show one subject, so they are one piece of evidence. They show how
closely a column follows the classes, and only the groups can show that it is no accident.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

# More groups than this are enough for the checks that take one case of each.
_MOST_GROUPS, _MOST_VALUES = 100, 50
_NEARLY_ALL = 0.9
_SHUFFLES = 5_000


def tells_the_groups_classes(
    values: np.ndarray,
    labels: Sequence[Sequence[str]],
    groups: np.ndarray,
    closeness: float,
    chance: float,
) -> bool:
    """Whether a case's value tells a class by what it means in the other groups.

    `closeness` is the share of a class that may be told wrongly. With the answers shuffled among
    the groups, as many classes must be told less often than `chance`.
    """
    if len(set(groups)) > min(_MOST_GROUPS, len(groups) / 2):
        return False
    answers = _sole_answers(labels, groups)
    classes = sorted({name for answer in answers.values() for name in answer})
    if 2 * len(answers) <= len(set(groups)) or not classes:
        return False
    members = np.array([[name in answer for answer in answers.values()] for name in classes])
    codes = np.unique(values, return_inverse=True)[1]
    counts = np.array([np.bincount(codes[groups == g], minlength=codes.max() + 1) for g in answers])
    shares = counts / counts.sum(axis=1, keepdims=True)
    needed = len(classes) if _is_a_trait_with_few_values(shares, len(classes)) else 1

    commonest = np.argsort(-shares.sum(axis=0), kind="stable")[:_MOST_VALUES]
    shares = shares[:, commonest]
    told = _classes_told(shares, members, closeness)
    if told < needed:
        return False
    random = np.random.default_rng(0)
    shuffled = (random.permutation(members, axis=1) for _ in range(_SHUFFLES))
    as_many = sum(_classes_told(shares, marks, closeness) >= told for marks in shuffled)
    return as_many < chance * _SHUFFLES


def _sole_answers(labels: Sequence[Sequence[str]], groups: np.ndarray) -> dict[int, Sequence[str]]:
    """Returns the answer of each group in which nearly all cases have the same."""
    answers: dict[int, Sequence[str]] = {}
    for group in np.unique(groups):
        given = [tuple(labels[row]) for row in np.flatnonzero(groups == group).tolist()]
        commonest, count = Counter(given).most_common(1)[0]
        if count >= _NEARLY_ALL * len(given):
            answers[group] = commonest
    return answers


def _is_a_trait_with_few_values(shares: np.ndarray, classes: int) -> bool:
    """Whether the column is a category of the groups. An honest one often fits one class."""
    is_constant = shares.max(axis=1).mean() >= _NEARLY_ALL
    return bool(is_constant and 2 < len(set(shares.argmax(axis=1))) <= 2 * classes)


def _classes_told(shares: np.ndarray, members: np.ndarray, closeness: float) -> int:
    """Takes each value's share of a group, [groups, values], and marks [classes, groups]."""
    votes = np.where(members, 1, -1)[:, :, None] * shares
    by_the_others = votes.sum(axis=1, keepdims=True) - votes
    shown = (shares * (by_the_others > 1e-9)).sum(axis=2)
    wrong = np.abs(members - shown).sum(axis=1)
    fewer = np.minimum(members.sum(axis=1), (~members).sum(axis=1))
    return int(np.sum((fewer > 1) & (wrong <= closeness * fewer)))
