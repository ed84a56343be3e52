"""Tells from a small sample what float32 features would do to scores that came from int8 ones.

A move is a case's scores in float32 less those in int8, [cases, outputs]. Part of it is the same
for all cases, and a sample finds that part. The rest is int8's own noise, which float32 answers
will not have, so a promise that holds in spite of it holds for them too.
"""

from collections.abc import Callable

import numpy as np

from nested_mil_tf.calibration.out_of_fold import move_to_served

# Float32 takes up to three times as long, so this many cost a tenth of the pass in int8.
_CASES_FOR_EACH_SAMPLED = 30
_FEWEST_SAMPLED = 20
_MOST_SAMPLED = 200
# For amounts, that is a move of a seventh of the errors, which would widen an interval by 1%.
_MOST_ADDED_LOSS = 0.02


def sample_size(case_count: int) -> int:
    """Returns how many of so many held-out cases to score again in float32."""
    wanted = max(case_count // _CASES_FOR_EACH_SAMPLED, _FEWEST_SAMPLED)
    return min(wanted, _MOST_SAMPLED, case_count)


def moves_matter(
    losses_of: Callable[[np.ndarray], np.ndarray], scores: np.ndarray, sample_moves: np.ndarray
) -> bool:
    """Whether moves like the sample's are too large, beside the model's errors, to be estimated."""
    return not added_loss(losses_of, scores, sample_moves) <= _MOST_ADDED_LOSS


def added_loss(
    losses_of: Callable[[np.ndarray], np.ndarray], scores: np.ndarray, sample_moves: np.ndarray
) -> float:
    """Returns the share by which the loss grows if the sample's moves are dealt to all the cases.

    The sample's own losses would miss the few cases near a decision. Each move is tried both ways,
    so that none can help by luck.
    """
    moves = np.resize(sample_moves, scores.shape)
    moved_loss = (losses_of(scores + moves).mean() + losses_of(scores - moves).mean()) / 2
    return float(moved_loss / max(losses_of(scores).mean(), np.finfo(np.float32).tiny) - 1)


def estimated_moves(
    scores: np.ndarray, sample_scores: np.ndarray, sample_moves: np.ndarray
) -> np.ndarray:
    """Returns the moves that shift and scale all the scores as float32 did the sample's."""
    return move_to_served(scores, sample_scores, sample_scores + sample_moves)
