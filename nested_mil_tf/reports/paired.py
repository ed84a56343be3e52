"""Whether one model does better than another on the same cases."""

from collections.abc import Sequence

import numpy as np
from scipy import stats


def paired_interval(changes: np.ndarray, groups: Sequence[object]) -> tuple[float, float]:
    """The 95% interval for the mean change. The cases of a group count as one piece of evidence.

    One typical change is added each way, after Agresti and Min (2005). Without that, a handful of
    changes that happen to agree, or none at all, would pass for proof.
    """
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    own = np.array([numbers[group] for group in groups])
    sums, sizes = np.bincount(own, changes), np.bincount(own)
    typical = np.abs(sums[sums != 0]).mean() if sums.any() else 1.0
    sums, sizes = np.append(sums, [typical, -typical]), np.append(sizes, [sizes.mean()] * 2)
    mean, count = sums.sum() / sizes.sum(), len(sums)
    error = np.sqrt(count / (count - 1) * ((sums - mean * sizes) ** 2).sum()) / sizes.sum()
    margin = stats.t.ppf(0.975, count - 1) * error
    return float(mean - margin), float(mean + margin)


def verdict_on(interval: tuple[float, float], lower_is_better: bool) -> str:
    if interval[0] <= 0 <= interval[1]:
        return "too close to tell"
    return "better" if (interval[1] < 0) == lower_is_better else "worse"
