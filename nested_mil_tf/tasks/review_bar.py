"""The confidence below which an answer needs a person.

Bars are tested from the highest down with exact binomial tests, by Wiens's fallback procedure
(2003): a test that passes hands its risk on to the next, and one that fails loses it. So the
chance that any bar passes wrongly is at most the risk that was dealt out, however many are tried.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

RISK = 0.1
REVIEW_EVERYTHING = 2.0
# Good answers could carry a few coin tosses past the target, but a toss is for a person.
_LEAST_BAR = 0.6
_STEPS = 50
# For the most promising bar, and for one with half its answers, in case the confidences flatter.
_MAIN_RISK, _SPARE_RISK = 0.8 * RISK, 0.2 * RISK
_MOST_GROWTH = 20


class Shortfall(NamedTuple):
    """What held-out answers that miss a target can show instead."""

    reachable_target: float | None
    reachable_share: float
    """Of the answers, unflagged at that target."""
    more_cases: int | None
    """That would show the target itself, at the same rates. None if no likely number would."""


def review_bar(confidence: np.ndarray, right: np.ndarray, target: float) -> float:
    """The lowest confidence down to which the answers are shown to be `target` accurate."""
    bars, counts, rights = _steps(confidence, right, target)
    if not len(bars):
        return REVIEW_EVERYTHING
    chances = stats.binom.sf(rights - 1, counts, target)
    lowest, handed_on = REVIEW_EVERYTHING, 0.0
    for bar, chance, own in zip(bars, chances, _risks(confidence, counts, target), strict=True):
        risk = own + handed_on
        lowest, handed_on = (float(bar), risk) if risk and chance <= risk else (lowest, 0.0)
    return lowest


def shortfall(confidence: np.ndarray, right: np.ndarray, target: float) -> Shortfall:
    more_cases = _more_cases(confidence, right, target)
    for percent in range(int(np.ceil(100 * target - 1e-9)) - 1, 49, -1):
        bar = review_bar(confidence, right, percent / 100)
        if bar != REVIEW_EVERYTHING:
            return Shortfall(percent / 100, float(np.mean(confidence >= bar)), more_cases)
    return Shortfall(None, 0.0, more_cases)


def _steps(
    confidence: np.ndarray, right: np.ndarray, target: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bars to test, highest first; the answers that reach each; and how many are right."""
    order = np.argsort(-confidence, kind="stable")
    ranked = confidence[order][confidence[order] >= min(target, _LEAST_BAR)]
    ranks = np.ceil(np.arange(1, _STEPS + 1) * len(ranked) / _STEPS).astype(int)
    bars = np.unique(ranked[ranks[ranks > 0] - 1])[::-1]
    counts = np.searchsorted(-ranked, -bars, side="right")
    return bars, counts, np.cumsum(right[order])[counts - 1]


def _risks(confidence: np.ndarray, counts: np.ndarray, target: float) -> np.ndarray:
    """Dealt out by the confidences alone: a look at the answers would void the proof."""
    expected_right = np.cumsum(np.sort(confidence)[::-1], dtype=float)[counts - 1]
    promise = (expected_right - target * counts) / np.sqrt(counts)
    # Too few answers can't pass even if all are right.
    promise[target**counts > _MAIN_RISK] = -np.inf
    main = int(np.argmax(promise)) if np.isfinite(promise).any() else len(counts) - 1
    can_pass = np.flatnonzero((2 * counts >= counts[main]) & (target**counts <= _SPARE_RISK))
    risks = np.zeros(len(counts))
    risks[main] += _MAIN_RISK
    risks[min([main, *can_pass])] += _SPARE_RISK
    return risks


def _more_cases(confidence: np.ndarray, right: np.ndarray, target: float) -> int | None:
    """Found by repeating the answers that there are."""
    _, counts, rights = _steps(confidence, right, target)
    if not len(counts):
        return None
    main = np.argmax(_risks(confidence, counts, target))
    count, wrong = counts[main], counts[main] - rights[main]
    for growth in np.geomspace(1.1, _MOST_GROWTH, 60):
        grown = int(count * growth)
        if stats.binom.cdf(np.ceil(wrong * growth), grown, 1 - target) <= _MAIN_RISK:
            return int(float(f"{np.ceil((growth - 1) * len(confidence)):.2g}"))
    return None
