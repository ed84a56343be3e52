"""How likely held-out cases would be to get a flag for any reason but doubt, were they new.

`--review_share` counts those flags too, so they must be foreseen when its threshold is fitted.
"""

from collections import Counter

import numpy as np

from nested_mil_tf.storage import FEWEST_CASES
from tf_records.records import Records

UNFAMILIAR_BY_CHANCE = 0.02
"""The share of ordinary cases that the out-of-distribution thresholds are set to flag."""


def other_reasons(
    records: Records,
    known: np.ndarray,
    bags: np.ndarray,
    present: np.ndarray,
    has_odd_cell: np.ndarray | bool = False,
) -> np.ndarray:
    """Returns, for each of the `bags`, the chance of a review flag other than low confidence.

    It is 1 for a rare set of views, an unfamiliar cell (`has_odd_cell`) or a repeated photo.
    `known` are the bags that the model learnt from. `present` is [bags, sub_bags], and marks the
    views that each of the `bags` is answered with.
    """
    known = np.union1d(known, bags).astype(int)
    has_rare_views = _has_rare_views(records, known, bags, present)
    repeats_a_photo = np.isin(bags, _bags_repeating_a_photo(records, known))
    return np.where(has_rare_views | has_odd_cell | repeats_a_photo, 1.0, UNFAMILIAR_BY_CHANCE)


def _has_rare_views(
    records: Records, known: np.ndarray, bags: np.ndarray, present: np.ndarray
) -> np.ndarray:
    """Marks the bags whose set of views too few of the other known bags had."""
    stored_views = records.counts > 0
    bags_by_views = Counter(views.tobytes() for views in stored_views[known])
    bags_alike = np.array([bags_by_views[views.tobytes()] for views in present], int)
    # A new case would not be among the known ones, so a bag's own count is taken off.
    counts_itself = (present == stored_views[bags]).all(axis=1)
    return bags_alike - counts_itself < FEWEST_CASES


def _bags_repeating_a_photo(records: Records, bags: np.ndarray) -> list[int]:
    """Returns the bags that have a photo of an earlier one, byte for byte."""
    seen: set[str] = set()
    repeating = []
    for bag in bags:
        hashes = records.entries[bag].photo_hashes
        if not seen.isdisjoint(hashes):
            repeating.append(bag)
        seen.update(hashes)
    return repeating
