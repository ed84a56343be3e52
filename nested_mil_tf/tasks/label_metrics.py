"""The arithmetic behind the figures for labels."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nested_mil_tf.calibration.shares import mean_or_none
from nested_mil_tf.lazy_imports import sklearn_metrics
from nested_mil_tf.tasks.base import Metrics, Results, Truth

CALIBRATION_BINS = 10
_MOST_IN_MATRIX = 300


def calibration_bins(stated: np.ndarray) -> list[np.ndarray]:
    """Marks the probabilities in each of some bins of equal width."""
    bins = np.minimum((stated * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return [bins == at for at in np.unique(bins)]


def calibration_error(stated: np.ndarray, true: np.ndarray) -> float:
    gaps = [abs((stated[own] - true[own]).sum(dtype=float)) for own in calibration_bins(stated)]
    return float(sum(gaps) / len(stated))


def average_precision(targets: np.ndarray, scores: np.ndarray, eleven_point: bool) -> float | None:
    if not targets.any():
        return None
    if not eleven_point:
        return float(sklearn_metrics.average_precision_score(targets, scores))
    precision, recall, _ = sklearn_metrics.precision_recall_curve(targets, scores)
    # The curve's last point, precision 1 at recall 0, belongs to no threshold.
    return float(np.mean([precision[:-1][recall[:-1] >= level / 10].max() for level in range(11)]))


def average_precisions(targets: np.ndarray, known: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each label; NaN for one with no positive bag.

    It equals scikit-learn's, whose checks take longer than a head's whole epoch.
    """
    order = np.argsort(-scores, axis=0, kind="stable")
    hits, counted, ranked = (np.take_along_axis(a, order, 0) for a in (targets, known, scores))
    precision = np.cumsum(hits * counted, 0) / np.maximum(np.cumsum(counted, 0), 1)
    # Tied bags all take the precision at the last of them.
    ends_tie = np.vstack([ranked[1:] != ranked[:-1], np.ones_like(ranked[:1], bool)])
    places = np.where(ends_tie, np.arange(len(scores))[:, None], len(scores))
    precision = np.take_along_axis(precision, np.minimum.accumulate(places[::-1])[::-1], 0)
    positives = (hits * counted).sum(axis=0)
    return (precision * hits * counted).sum(axis=0) / np.where(positives > 0, positives, np.nan)


def missed_unflagged(truth: Truth, given: np.ndarray, review: np.ndarray) -> list[float | None]:
    """For each class, the share of its cases that pass without review and without that label."""
    pairs = zip((~given & ~review[:, None]).T, truth.targets.T, strict=True)
    return [mean_or_none(passed[has > 0]) for passed, has in pairs]


def per_class(results: Results, classes: Sequence[str]) -> Metrics:
    precision, recall, f1, support = sklearn_metrics.precision_recall_fscore_support(
        *_padded(results), zero_division=np.nan
    )
    missed = missed_unflagged(results.truth, results.given, results.review)
    return {
        name: {
            "bags": int(support[at]),
            "missed_unflagged": missed[at],
            **{
                key: None if np.isnan(values[at]) else float(values[at])
                for key, values in (("precision", precision), ("recall", recall), ("f1", f1))
            },
        }
        for at, name in enumerate(classes)
    }


def answer_counts(results: Results) -> Counter[tuple[int, int]]:
    """With one label a bag, the bags for each pair of a true and a given class that occurs."""
    true, given = (marks.argmax(axis=1).tolist() for marks in (results.targets, results.given))
    return Counter(zip(true, given, strict=True))


def confusion(results: Results, classes: Sequence[str]) -> Metrics:
    """A matrix, or with many classes only its cells that are not zero."""
    counts, every = answer_counts(results), range(len(classes))
    if len(classes) <= _MOST_IN_MATRIX:
        return {"confusion_matrix": [[counts[true, given] for given in every] for true in every]}
    cells = [[classes[true], classes[given], n] for (true, given), n in sorted(counts.items())]
    return {"confusion_cells": cells}


def _padded(results: Results) -> tuple[np.ndarray, np.ndarray]:
    """Truth and answers, with an empty last column: scikit-learn misreads a lone column."""
    last = ((0, 0), (0, 1))
    return np.pad(results.targets > 0, last), np.pad(results.given & (results.known > 0), last)


def micro_f1(results: Results) -> float:
    return float(sklearn_metrics.f1_score(*_padded(results), average="micro", zero_division=0))


def label_ranking(targets: np.ndarray, scores: np.ndarray) -> Metrics:
    """Over the bags that have some of the labels but not all, as is usual in MIML."""
    counts = targets.sum(axis=1)
    mixed = (counts > 0) & (counts < targets.shape[1])
    if not mixed.any():
        return dict.fromkeys(("one_error", "coverage", "ranking_loss", "average_precision"))
    targets, scores = targets[mixed].astype(int), scores[mixed]
    return {
        "one_error": mean_or_none(targets[np.arange(len(scores)), scores.argmax(axis=1)] == 0),
        # scikit-learn counts from 1, and the MIML literature from 0.
        "coverage": float(sklearn_metrics.coverage_error(targets, scores)) - 1,
        "ranking_loss": float(sklearn_metrics.label_ranking_loss(targets, scores)),
        "average_precision": float(
            sklearn_metrics.label_ranking_average_precision_score(targets, scores)
        ),
    }
