"""How much surer the served model is than the model of a fold, which learnt from fewer cases."""

import numpy as np

_LEAST_SPREAD = 1e-6


def move_to_served(held_out: np.ndarray, by_fold: np.ndarray, by_served: np.ndarray) -> np.ndarray:
    """Returns what to add to a fold's `held_out` scores for them to spread as the served model's.

    The other two are both models' scores of the same cases, which both have learnt. So whatever
    they know by heart flatters them alike. All are [cases, outputs].
    """
    if len(by_fold) < 2:
        return np.zeros_like(held_out)
    of_fold, of_served = (np.sqrt(scores.var(axis=0).sum()) for scores in (by_fold, by_served))
    factor = of_served / of_fold if of_fold > _LEAST_SPREAD else 1.0
    moved = by_served.mean(axis=0) + factor * (held_out - by_fold.mean(axis=0))
    return np.nan_to_num(moved - held_out, posinf=0, neginf=0)
