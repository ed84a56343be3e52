"""The arithmetic behind the figures for labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nested_mil_tf.calibration.labels import LabelCalibration
from nested_mil_tf.calibration.policy.label_fitting import missed_shares
from nested_mil_tf.calibration.statistics import mean_or_none
from nested_mil_tf.lazy_imports import sklearn_metrics
from nested_mil_tf.tasks.base import Metrics, Results

_CALIBRATION_BINS = 10
_MOST_CLASSES_IN_A_MATRIX = 300


def calibration_bins(stated: np.ndarray) -> list[np.ndarray]:
    """Returns a mask of the probabilities in each of ten equally wide bins that holds any."""
    bins = np.minimum((stated * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return [bins == number for number in np.unique(bins)]


def calibration_error(stated: np.ndarray, came_true: np.ndarray) -> float:
    """Returns the expected calibration error (ECE) of these probabilities.

    That is the gap between what a bin stated and how often it came true, weighted by its size.
    """
    gaps = [
        abs((stated[in_bin] - came_true[in_bin]).sum(dtype=float))
        for in_bin in calibration_bins(stated)
    ]
    return float(sum(gaps) / len(stated))


def average_precision(targets: np.ndarray, scores: np.ndarray, eleven_point: bool) -> float | None:
    """Returns one label's average precision from arrays [bags], or None if no bag has the label.

    With `eleven_point`, it is VOC 2007's: the best precision at each tenth of recall, averaged.
    """
    if not targets.any():
        return None
    if not eleven_point:
        return float(sklearn_metrics.average_precision_score(targets, scores))
    precision, recall, _ = sklearn_metrics.precision_recall_curve(targets, scores)
    # The curve's last point, precision 1 at recall 0, belongs to no threshold.
    precision = precision[:-1]
    recall = recall[:-1]
    return float(np.mean([precision[recall >= tenths / 10].max() for tenths in range(11)]))


def average_precisions(targets: np.ndarray, known: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns every label's average precision, from arrays [bags, classes]. NaN if no bag has it.

    It equals scikit-learn's, whose checks take longer than a head's whole epoch.
    """
    order = np.argsort(-scores, axis=0, kind="stable")
    ranked_scores = np.take_along_axis(scores, order, axis=0)
    counted = np.take_along_axis(known, order, axis=0)
    hits = np.take_along_axis(targets, order, axis=0) * counted
    precision = np.cumsum(hits, axis=0) / np.maximum(np.cumsum(counted, axis=0), 1)

    # Tied bags all take the precision at the last of them.
    differs_from_next = ranked_scores[1:] != ranked_scores[:-1]
    ends_a_tie = np.vstack([differs_from_next, np.ones_like(ranked_scores[:1], bool)])
    tie_ends = np.where(ends_a_tie, np.arange(len(scores))[:, None], len(scores))
    next_tie_end = np.minimum.accumulate(tie_ends[::-1])[::-1]
    precision = np.take_along_axis(precision, next_tie_end, axis=0)

    positives = hits.sum(axis=0)
    return (precision * hits).sum(axis=0) / np.where(positives > 0, positives, np.nan)


def per_class(results: Results, classes: Sequence[str]) -> Metrics:
    """Returns each class's bags, its share missed without a flag, precision, recall and F1."""
    hits, answered, support = _counts_by_class(results)
    missed = missed_shares(results.truth, results.given, results.review)
    return {
        name: {
            "bags": int(support[column]),
            "missed_unflagged": missed[column],
            "precision": _share_or_none(hits[column], answered[column]),
            "recall": _share_or_none(hits[column], support[column]),
            "f1": _share_or_none(2 * hits[column], answered[column] + support[column]),
        }
        for column, name in enumerate(classes)
    }


def answer_counts(results: Results) -> Counter[tuple[int, int]]:
    """Counts the bags for each pair of a true and a given class, where a bag has one label."""
    true = results.targets.argmax(axis=1).tolist()
    given = results.given.argmax(axis=1).tolist()
    return Counter(zip(true, given, strict=True))


def confusion(results: Results, classes: Sequence[str]) -> Metrics:
    """Returns the confusion matrix, or with many classes only its cells that are not zero."""
    counts = answer_counts(results)
    if len(classes) <= _MOST_CLASSES_IN_A_MATRIX:
        positions = range(len(classes))
        matrix = [[counts[true, given] for given in positions] for true in positions]
        return {"confusion_matrix": matrix}
    cells = [
        [classes[true], classes[given], count] for (true, given), count in sorted(counts.items())
    ]
    return {"confusion_cells": cells}


def micro_f1(results: Results) -> float:
    hits, answered, support = (counts.sum() for counts in _counts_by_class(results))
    return _share_or_none(2 * hits, answered + support) or 0.0


def label_ranking(targets: np.ndarray, scores: np.ndarray) -> Metrics:
    """Returns the four ranking figures of the MIML literature, from arrays [bags, classes].

    As is usual there, only the bags count that have some of the labels but not all.
    """
    label_counts = targets.sum(axis=1)
    is_mixed = (label_counts > 0) & (label_counts < targets.shape[1])
    if not is_mixed.any():
        return dict.fromkeys(("one_error", "coverage", "ranking_loss", "average_precision"))
    targets = targets[is_mixed].astype(int)
    scores = scores[is_mixed]
    top_label_is_wrong = targets[np.arange(len(scores)), scores.argmax(axis=1)] == 0
    precision = sklearn_metrics.label_ranking_average_precision_score(targets, scores)
    return {
        "one_error": mean_or_none(top_label_is_wrong),
        # scikit-learn counts from 1, and the MIML literature from 0.
        "coverage": float(sklearn_metrics.coverage_error(targets, scores)) - 1,
        "ranking_loss": float(sklearn_metrics.label_ranking_loss(targets, scores)),
        "average_precision": float(precision),
    }


def costs_paid(results: Results, calibration: LabelCalibration) -> Metrics:
    """Returns the mean cost of a case, if the model has costs, beside three other ways of working.

    Those are to review every case, to review none, and to flag by the target accuracy alone.
    """
    costs = calibration.rule.costs
    if costs is None:
        return {}

    def mean_cost(given: np.ndarray, is_reviewed: np.ndarray) -> float:
        return float(costs.paid(given, is_reviewed, results.targets).mean())

    is_unsure = calibration.decide(results.estimates).unsure
    for_other_reasons = results.review & ~is_unsure
    without_costs = replace(calibration, rule=calibration.rule.by_accuracy_alone())
    by_accuracy = without_costs.decide(results.estimates)
    return {
        "cost_a_case": {
            "model": mean_cost(results.given, results.review),
            "review_all": mean_cost(results.given, np.ones_like(results.review)),
            "review_none": mean_cost(results.given, np.zeros_like(results.review)),
            # Flagging by the confidence threshold of the target accuracy alone.
            "plain_bar": mean_cost(by_accuracy.given, by_accuracy.unsure | for_other_reasons),
        }
    }


def _counts_by_class(results: Results) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts the bags that were rightly given each label, that were given it, and that have it.

    An answer for a label that is not known does not count.
    """
    has_label = results.targets > 0
    is_given = results.given & (results.known > 0)
    return (has_label & is_given).sum(axis=0), is_given.sum(axis=0), has_label.sum(axis=0)


def _share_or_none(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
