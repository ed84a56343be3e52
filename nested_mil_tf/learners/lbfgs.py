"""L-BFGS (Nocedal, 1980) for several problems in step, such as one for each fold.

Their losses are then computed together, so the features are read once a step and not once a fold.
Each problem has its own history, step length and end, so none tells another anything.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_MOST_STEPS = 100
_STEPS_REMEMBERED = 6
# Armijo's rule: a step is taken if the loss falls by this share of what its slope promised.
_LEAST_SHARE_OF_FALL = 1e-4
_SHORTENING = 0.25


class _Step(NamedTuple):
    """Holds a step [problems, parameters], and how it changed the gradient."""

    move: np.ndarray
    change: np.ndarray
    inverse_product: np.ndarray
    """[problems, 1]: one over the product of the two, or 0 where the step was not taken."""


def minimise_each(
    losses_and_gradients: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray],
    tolerance: float,
) -> np.ndarray:
    """Returns the parameters [problems, parameters] at which each convex loss [problems] is least.

    `precondition` multiplies gradients by a rough inverse of the Hessian. A problem is solved when
    its next step should lower its loss by less than the share `tolerance`.
    """
    position = start
    losses, gradients = losses_and_gradients(position)
    history = deque[_Step](maxlen=_STEPS_REMEMBERED)
    lengths = np.ones((len(start), 1), start.dtype)
    gains = np.ones_like(lengths)
    is_solved = np.zeros(len(start), bool)
    for _ in range(_MOST_STEPS):
        move = -lengths * _times_inverse_hessian(gradients, history, precondition, gains)
        promised_falls = -np.vecdot(gradients, move)
        is_solved |= promised_falls <= 2 * tolerance * np.maximum(losses, 1)
        if is_solved.all():
            break
        new_losses, new_gradients = losses_and_gradients(position + move)
        is_taken = ~is_solved & (losses - new_losses >= _LEAST_SHARE_OF_FALL * promised_falls)
        lengths = np.where(is_taken[:, None], 1, lengths * _SHORTENING)
        move[~is_taken] = 0
        new_gradients[~is_taken] = gradients[~is_taken]
        change = new_gradients - gradients
        products = _dot(move, change)
        is_curved = products > 0
        history.append(_Step(move, change, is_curved / np.where(is_curved, products, 1)))
        # The preconditioner is scaled to the curvature that the last step met.
        np.divide(products, _dot(change, precondition(change)), out=gains, where=is_curved)
        position, gradients = position + move, new_gradients
        losses = np.where(is_taken, new_losses, losses)
    return position


def _times_inverse_hessian(
    gradients: np.ndarray,
    history: Sequence[_Step],
    precondition: Callable[[np.ndarray], np.ndarray],
    gains: np.ndarray,
) -> np.ndarray:
    """Returns the gradients times the inverse Hessian that the steps imply, by the two loops."""
    remainder = gradients.copy()
    shares = []
    for move, change, inverse_product in reversed(history):
        shares.append(inverse_product * _dot(move, remainder))
        remainder -= shares[-1] * change
    result = gains * precondition(remainder)
    for (move, change, inverse_product), share in zip(history, reversed(shares), strict=True):
        result += (share - inverse_product * _dot(change, result)) * move
    return result


def _dot(vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.vecdot(vectors, others)[:, None]
