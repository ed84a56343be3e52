"""A paper's claim that one thing beats another, and the verdict of a paired interval on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

Credits = Sequence[Sequence[float]]
"""[seeds, parts of the test]: a number for each test bag or block of bags, whose mean is a cell's
figure as a share. A seed's are empty if an earlier release stored only the figure."""

TIE_POINTS = 2
"""Two cells are level if they surely differ by less."""


class Gap(NamedTuple):
    """How far one cell's figure lies above another's, in points."""

    gain: float
    half_width: float
    """Half the width of the gain's 95% interval."""

    @property
    def low(self) -> float:
        return self.gain - self.half_width

    @property
    def high(self) -> float:
        return self.gain + self.half_width


@dataclass(frozen=True)
class Claim:
    """Says that one cell is ahead of another, or with `is_tie`, level with it."""

    statement: str
    ours: Callable[[], Credits]
    theirs: Callable[[], Credits]
    paper_gain: float | None = None
    obstacle: str = ""
    """Why these records or settings can't test it, if they can't."""
    is_tie: bool = False

    def judged(self) -> tuple[Gap | None, str]:
        """Returns the measured gap, if there is one, and the verdict in words."""
        if self.obstacle:
            return None, f"Can't be tested: {self.obstacle}"
        ours, theirs = self.ours(), self.theirs()
        if min(map(len, [*ours, *theirs])) < 2:
            return None, "Can't be tested: the folder has too few single answers"
        gap = paired_gap(ours, theirs)
        return gap, _verdict_on_tie(gap) if self.is_tie else self._verdict_on_lead(gap)

    def _verdict_on_lead(self, gap: Gap) -> str:
        if gap.low > 0:
            return "Held"
        if gap.high < 0:
            return "Did not hold"
        if self.paper_gain is not None and gap.high < self.paper_gain:
            return "Too close to tell, and less than the paper's"
        return "Too close to tell"


def _verdict_on_tie(gap: Gap) -> str:
    if gap.low > -TIE_POINTS and gap.high < TIE_POINTS:
        return "Held"
    if gap.low > TIE_POINTS or gap.high < -TIE_POINTS:
        return "Did not hold"
    return "Too close to tell"


def paired_gap(ours: Credits, theirs: Credits) -> Gap:
    """Returns the lead of `ours`.

    The lead would differ with other test bags and with other seeds. The two variances are added,
    with degrees of freedom by the Welch-Satterthwaite equation. Both include the noise of single
    answers, which is so counted twice, and the interval errs on the wide side.
    """
    gains = 100 * (np.array(ours, float) - np.array(theirs, float))
    gain_by_bag = gains.mean(axis=0)
    gain_by_seed = gains.mean(axis=1)
    samples = [sample for sample in (gain_by_bag, gain_by_seed) if len(sample) > 1]
    sizes = np.array([len(sample) for sample in samples])
    variances_of_means = np.array([sample.var(ddof=1) for sample in samples]) / sizes
    variance = variances_of_means.sum()
    if not variance:
        return Gap(float(gains.mean()), 0.0)
    degrees_of_freedom = variance**2 / (variances_of_means**2 / (sizes - 1)).sum()
    half_width = stats.t.ppf(0.975, degrees_of_freedom) * variance**0.5
    return Gap(float(gains.mean()), float(half_width))
