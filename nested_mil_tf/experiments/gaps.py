"""How far apart two cells of a table are, and how sure that is."""

from collections.abc import Sequence

import numpy as np
from scipy import stats


def paired_gap(
    ours: Sequence[Sequence[bool]], theirs: Sequence[Sequence[bool]]
) -> tuple[float, float]:
    """The gain in points of accuracy, and half its 95% interval, from [seeds, test bags].

    The variance between bags and that between seeds are added, as by Welch and Satterthwaite.
    That counts their common part twice, so the interval errs on the wide side.
    """
    gains = 100 * (np.array(ours, float) - np.array(theirs, float))
    means = [own for own in (gains.mean(axis=0), gains.mean(axis=1)) if len(own) > 1]
    variances = np.array([own.var(ddof=1) / len(own) for own in means])
    if not variances.sum():
        return float(gains.mean()), 0.0
    freedom = variances.sum() ** 2 / (variances**2 / [len(own) - 1 for own in means]).sum()
    return float(gains.mean()), float(stats.t.ppf(0.975, freedom) * variances.sum() ** 0.5)
