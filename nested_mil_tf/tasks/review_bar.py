"""The confidence below which an answer needs a person."""

import numpy as np

from nested_mil_tf.tasks.shares import wilson_interval

# The unflagged answers' accuracy must reach the target with 90% one-sided confidence.
_REVIEW_Z = 1.2816
# Good answers could carry a few coin tosses past the target, but a toss is for a person.
_LEAST_BAR = 0.6
REVIEW_EVERYTHING = 2.0


def review_bar(confidence: np.ndarray, right: np.ndarray, target: float) -> float:
    """The lowest confidence down to which the answers are, credibly, `target` accurate."""
    order = np.argsort(-confidence, kind="stable")
    ranked = confidence[order]
    lowest, _ = wilson_interval(np.cumsum(right[order]), np.arange(1, len(order) + 1), _REVIEW_Z)
    ends_tie = ranked > np.append(ranked[1:], -1)
    passing = np.flatnonzero((lowest >= target) & ends_tie)
    if not len(passing):
        return REVIEW_EVERYTHING
    return max(float(ranked[passing[-1]]), min(target, _LEAST_BAR))
