"""The confidence below which an answer needs a person.

Bars are tested from the highest down with exact binomial tests, by Wiens's fallback procedure
(2003): a test that passes hands its risk on to the next, and one that fails loses it. So the
chance that any bar passes wrongly is at most the risk that was dealt out, however many are tried.
"""

from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.shares import chance_of_so_many, pieces_of_evidence

RISK = 0.1
REVIEW_EVERYTHING = 2.0
# Good answers could carry a few coin tosses past the target, but a toss is for a person.
_LEAST_BAR = 0.6
_STEPS = 50
# For the most promising bar, and for one with half its answers, in case the confidences flatter.
_MAIN_RISK, _SPARE_RISK = 0.8 * RISK, 0.2 * RISK
_MOST_GROWTH = 20


class Answers(NamedTuple):
    """Held out, and each [cases]."""

    confidence: np.ndarray
    right: np.ndarray
    groups: np.ndarray
    growth: float = 1.0
    """Mistakes are expected to become so many times as common."""

    def needed_for(self, target: float) -> float:
        return 1 - (1 - target) / self.growth


class _Steps(NamedTuple):
    """For each bar to test, highest first, the answers that reach it."""

    bars: np.ndarray
    evidence: np.ndarray
    accuracy: np.ndarray
    mean_confidence: np.ndarray


def review_bar(answers: Answers, target: float) -> float:
    """The lowest confidence down to which the answers are shown to be `target` accurate."""
    steps = _steps(answers, target := answers.needed_for(target))
    if not len(steps.bars):
        return REVIEW_EVERYTHING
    chances = chance_of_so_many(steps.accuracy, steps.evidence, target)
    lowest, handed_on = REVIEW_EVERYTHING, 0.0
    for bar, chance, own in zip(steps.bars, chances, _risks(steps, target), strict=True):
        risk = own + handed_on
        lowest, handed_on = (float(bar), risk) if risk and chance <= risk else (lowest, 0.0)
    return lowest


def passing_share(answers: Answers, target: float) -> float:
    passes = answers.confidence >= review_bar(answers, target)
    return float(passes.mean()) if len(passes) else 0.0


def more_cases(answers: Answers, target: float) -> int | None:
    """That would show a target at the same rates. None if no likely number would."""
    steps = _steps(answers, target := answers.needed_for(target))
    if not len(steps.bars):
        return None
    main = np.argmax(_risks(steps, target))
    for growth in np.geomspace(1.1, _MOST_GROWTH, 60):
        grown = int(steps.evidence[main] * growth)
        wrong = np.ceil((1 - steps.accuracy[main]) * grown - 1e-9)
        if chance_of_so_many(1 - wrong / grown, grown, target) <= _MAIN_RISK:
            return int(float(f"{np.ceil((growth - 1) * len(answers.right)):.2g}"))
    return None


def recall_bar(chances: np.ndarray, named: np.ndarray, groups: np.ndarray, share: float) -> float:
    """From the cases of one class: the highest probability of it from which a case must be
    flagged, for `share` of them to be named or flagged. 0 if they are too few to show that."""
    evidence, bar = pieces_of_evidence(groups), 0.0
    for missed, own in enumerate([*np.sort(chances[~named]), REVIEW_EVERYTHING]):
        if not evidence or chance_of_so_many(1 - missed / len(named), evidence, share) > RISK:
            break
        bar = float(own)
    return bar


def _steps(answers: Answers, target: float) -> _Steps:
    order = np.argsort(-answers.confidence, kind="stable")
    order = order[answers.confidence[order] >= min(target, _LEAST_BAR)]
    ranked, right, groups = (own[order] for own in answers[:3])
    ranks = np.ceil(np.arange(1, _STEPS + 1) * len(ranked) / _STEPS).astype(int)
    bars = np.unique(ranked[ranks[ranks > 0] - 1])[::-1]
    counts = np.searchsorted(-ranked, -bars, side="right")
    evidence = np.array([pieces_of_evidence(groups[:count]) for count in counts])
    means = (np.cumsum(own, dtype=float)[counts - 1] / counts for own in (right, ranked))
    return _Steps(bars, evidence, *means)


def _risks(steps: _Steps, target: float) -> np.ndarray:
    """Dealt out by the confidences alone: a look at the answers would void the proof."""
    counts = steps.evidence
    promise = (steps.mean_confidence - target) * np.sqrt(counts)
    # Too few answers can't pass even if all are right.
    promise[target**counts > _MAIN_RISK] = -np.inf
    main = int(np.argmax(promise)) if np.isfinite(promise).any() else len(counts) - 1
    can_pass = np.flatnonzero((2 * counts >= counts[main]) & (target**counts <= _SPARE_RISK))
    risks = np.zeros(len(counts))
    risks[main] += _MAIN_RISK
    risks[min([main, *can_pass])] += _SPARE_RISK
    return risks
