"""How likely held-out cases would be to get a flag for any reason but doubt, were they new."""

from collections import Counter
from typing import Any

import numpy as np

from nested_mil_tf.storage import FEWEST_CASES
from tf_records.records import Records

UNFAMILIAR_BY_CHANCE = 0.02
"""The share of ordinary cases that the out-of-distribution thresholds are set to flag."""


def other_reasons(
    trained: Records,
    known: np.ndarray,
    bags: np.ndarray,
    present: np.ndarray,
    has_odd_cell: Any = False,
) -> np.ndarray:
    """Returns each of the `bags`' chances, for a model that learnt from the `known` bags.

    `present` marks the views that each bag is answered with.
    """
    known = np.union1d(known, bags).astype(int)
    has_rare_views = _rare_views(trained, known, bags, present)
    is_flagged = has_rare_views | has_odd_cell | np.isin(bags, _repeating_a_photo(trained, known))
    return np.where(is_flagged, 1.0, UNFAMILIAR_BY_CHANCE)


def either(chances: Any, other_chances: Any) -> np.ndarray:
    """Returns the chance of at least one of two independent flags."""
    return np.asarray(chances + (1 - chances) * other_chances)


def _rare_views(
    trained: Records, known: np.ndarray, bags: np.ndarray, present: np.ndarray
) -> np.ndarray:
    """Marks the bags whose set of views too few of the other known bags had."""
    had = trained.counts > 0
    cases_with = Counter(views.tobytes() for views in had[known])
    alike = np.array([cases_with[views.tobytes()] for views in present], int)
    return alike - (present == had[bags]).all(axis=1) < FEWEST_CASES


def _repeating_a_photo(records: Records, bags: np.ndarray) -> list[int]:
    """Returns the bags that have a photo of an earlier one, byte for byte."""
    seen: set[str] = set()
    repeating = []
    for bag in bags:
        hashes = records.entries[bag].photo_hashes
        if not seen.isdisjoint(hashes):
            repeating.append(bag)
        seen.update(hashes)
    return repeating
