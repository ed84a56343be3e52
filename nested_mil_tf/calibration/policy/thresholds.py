"""The thresholds that keep a promise for labels: one for an accuracy, and one for a class's recall.

This is selective classification with a guaranteed risk. Confidence thresholds are tested from the
highest down with exact binomial tests, by Wiens's fallback procedure (2003): a test that passes
hands its share of the `RISK` on to the next, and one that fails loses it. So the chance that any
threshold passes wrongly is at most the `RISK`, however many are tried.
"""

from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.statistics import RISK, binomial_tail, effective_sample_size

UNREACHABLE = 2.0
"""A threshold that no confidence or probability reaches."""

# An answer that is little surer than a coin toss needs a person, even if the surer answers would
# keep the average above the target.
_LEAST_THRESHOLD = 0.6
_THRESHOLD_COUNT = 50
# The part of the risk that the most promising threshold gets.
_MAIN_RISK = 0.8 * RISK
# The rest goes to a higher threshold, which about half as many answers reach, in case the
# confidences are too high.
_SPARE_RISK = 0.2 * RISK
# The multiples of the present number of cases that `more_cases_needed` tries.
_SIZE_FACTORS = np.geomspace(1.1, 20, 60)


class Answers(NamedTuple):
    """Holds what a threshold is tested on: held-out answers, each array [cases]."""

    confidence: np.ndarray
    right: np.ndarray
    groups: np.ndarray
    growth: float = 1.0
    """Mistakes are expected to become so many times as common."""


class _ThresholdsToTest(NamedTuple):
    """Holds the thresholds to test, highest first, with figures of the answers that reach each."""

    thresholds: np.ndarray
    sample_sizes: np.ndarray
    """The answers' effective number, given their groups."""
    accuracies: np.ndarray
    mean_confidences: np.ndarray


def share_to_prove(promised: float, growth: float) -> float:
    """Returns the share to prove now, for `promised` to hold with `growth` times the mistakes.

    To promise 0.9 when mistakes will double, 0.95 must be proven.
    """
    return 1 - (1 - promised) / growth


def accuracy_threshold(answers: Answers, target: float) -> float:
    """Returns the lowest confidence down to which the answers are proven `target` accurate.

    It is `UNREACHABLE` if no threshold passes its test.
    """
    needed = share_to_prove(target, answers.growth)
    candidates = _thresholds_to_test(answers, needed)
    if not len(candidates.thresholds):
        return UNREACHABLE
    p_values = binomial_tail(candidates.accuracies, candidates.sample_sizes, needed)
    risks = _allotted_risks(candidates, needed)
    lowest = UNREACHABLE
    handed_on = 0.0
    for threshold, p_value, allotted in zip(candidates.thresholds, p_values, risks, strict=True):
        risk = allotted + handed_on
        if risk and p_value <= risk:
            lowest = float(threshold)
            handed_on = risk
        else:
            handed_on = 0.0
    return lowest


def passing_share(answers: Answers, target: float) -> float:
    """Returns the share of the answers that would go without review at this target accuracy."""
    passes = answers.confidence >= accuracy_threshold(answers, target)
    return float(passes.mean()) if len(passes) else 0.0


def more_cases_needed(answers: Answers, target: float) -> int | None:
    """Returns about how many more cases like these would prove the target, to two digits.

    It is None if even twenty times as many would not.
    """
    needed = share_to_prove(target, answers.growth)
    candidates = _thresholds_to_test(answers, needed)
    if not len(candidates.thresholds):
        return None
    main = np.argmax(_allotted_risks(candidates, needed))
    for factor in _SIZE_FACTORS:
        sample_size = int(candidates.sample_sizes[main] * factor)
        mistakes = np.ceil((1 - candidates.accuracies[main]) * sample_size - 1e-9)
        if binomial_tail(1 - mistakes / sample_size, sample_size, needed) <= _MAIN_RISK:
            more_cases = np.ceil((factor - 1) * len(answers.right))
            return int(float(f"{more_cases:.2g}"))
    return None


def recall_threshold(
    probabilities: np.ndarray, is_given: np.ndarray, groups: np.ndarray, recall: float
) -> float:
    """Returns the probability of a class from which a case that is not given it must be flagged.

    The arrays are [cases], of the cases that truly have the class. The threshold is the highest at
    which `recall` of them are proven to be given it or flagged. It is 0 if they are too few.
    """
    sample_size = effective_sample_size(groups)
    if not sample_size:
        return 0.0
    highest = 0.0
    # Each higher threshold lets one more case slip through.
    for missed, threshold in enumerate([*np.sort(probabilities[~is_given]), UNREACHABLE]):
        if binomial_tail(1 - missed / len(is_given), sample_size, recall) > RISK:
            break
        highest = float(threshold)
    return highest


def _thresholds_to_test(answers: Answers, target: float) -> _ThresholdsToTest:
    """Returns thresholds at evenly spaced ranks among the answers that are sure enough to pass."""
    order = np.argsort(-answers.confidence, kind="stable")
    order = order[answers.confidence[order] >= min(target, _LEAST_THRESHOLD)]
    confidences = answers.confidence[order]
    groups = answers.groups[order]
    steps = np.arange(1, _THRESHOLD_COUNT + 1)
    ranks = np.ceil(steps * len(order) / _THRESHOLD_COUNT).astype(int)
    thresholds = np.unique(confidences[ranks[ranks > 0] - 1])[::-1]
    # How many answers reach each threshold, with all that tie at it.
    counts = np.searchsorted(-confidences, -thresholds, side="right")
    return _ThresholdsToTest(
        thresholds=thresholds,
        sample_sizes=np.array([effective_sample_size(groups[:count]) for count in counts]),
        accuracies=np.cumsum(answers.right[order], dtype=float)[counts - 1] / counts,
        mean_confidences=np.cumsum(confidences, dtype=float)[counts - 1] / counts,
    )


def _allotted_risks(candidates: _ThresholdsToTest, target: float) -> np.ndarray:
    """Returns the part of the `RISK` that each threshold's test starts with. Most get none.

    `_MAIN_RISK` goes to the threshold that is likeliest to pass, and `_SPARE_RISK` to the highest
    that at least half as many answers reach. It goes by the confidences alone: a look at which
    answers are right would void the proof.
    """
    sizes = candidates.sample_sizes
    p_values_if_all_right = target**sizes
    # If the confidences are true, this is in proportion to the z-score that a test will find.
    expected_margins = (candidates.mean_confidences - target) * np.sqrt(sizes)
    # A threshold that too few answers reach can't pass, even if all of them are right.
    expected_margins[p_values_if_all_right > _MAIN_RISK] = -np.inf
    can_any_pass = np.isfinite(expected_margins).any()
    main = int(np.argmax(expected_margins)) if can_any_pass else len(sizes) - 1
    could_be_spare = (2 * sizes >= sizes[main]) & (p_values_if_all_right <= _SPARE_RISK)
    spare = min([main, *np.flatnonzero(could_be_spare)])
    risks = np.zeros(len(sizes))
    risks[main] += _MAIN_RISK
    risks[spare] += _SPARE_RISK
    return risks
