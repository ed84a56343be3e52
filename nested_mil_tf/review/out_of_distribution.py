"""The out-of-distribution score: how unlike the training photos or vectors one is.

The score is the error of reconstructing its features from the training features' principal axes.
So the model keeps no training case, and does not grow with their number.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.learners.principal_axes import principal_axes
from nested_mil_tf.review.reuse.fingerprints import FINGERPRINT_WIDTH
from nested_mil_tf.storage import FEWEST_CASES

# With more, the training photos' axes begin to reconstruct junk too.
_MOST_RECONSTRUCTION_AXES = 20
_INSTANCES_FOR_AN_AXIS = 10
# So many more axes are sought than are kept, since the last ones found are rough.
_SPARE_AXES = 10
# What lies more than so many standard deviations along an axis counts as error.
_USUAL_DEVIATIONS = 4.0
# The shares of held-out cases, and of their instances, that lie above each threshold.
_SHARE_OF_CASES_BY_MEAN = 0.01
_SHARE_OF_CASES_BY_WORST = 0.0125
_SHARE_OF_INSTANCES_NAMED = 0.01
_LEAST_DEVIATIONS = 2.5
# Times the median absolute deviation, this estimates a normal distribution's standard deviation.
_MAD_TO_DEVIATION = 1.4826
# Added to a threshold, so that rounding error does not put a score that equals it above it.
_ROUNDING = 1e-3
# Fingerprints divide each axis by its standard deviation to this power (1 is full whitening). That
# weakens the main axes, which similar photos share, in favour of what is particular to one photo.
_WHITENING_POWER = 0.75


@dataclass(frozen=True)
class OutOfDistribution:
    """The principal axes of the training features, and the thresholds of the score."""

    scale: np.ndarray
    """[width], to divide features by; empty where they are scaled to a length of 1 instead."""
    centre: np.ndarray
    axes: np.ndarray
    """[width, FINGERPRINT_WIDTH]: principal axes, then random ones, and zeros past the width."""
    deviations: np.ndarray
    """[FINGERPRINT_WIDTH]: the training features' standard deviation along each axis."""
    usual_axes: np.ndarray
    """[1]: how many of the first axes an instance is reconstructed from."""
    thresholds: np.ndarray
    """[3]: a case is flagged if its mean score is above the first, or its highest score above the
    second. An instance above the third is named, that is, pointed out to the reviewer."""

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        owners: np.ndarray,
        same_units: bool,
        with_fingerprints: bool = True,
    ) -> Self:
        """Returns the axes of `features` [instances, width], whose cases are `owners` [instances].

        It flags nothing until `with_thresholds`. Features in the `same_units` are scaled to length
        1, and others by their spread. Scores alone need far fewer axes than fingerprints do.
        """
        count, width = features.shape
        scale = np.zeros(0, np.float32)
        if not same_units:
            spread = features.std(axis=0)
            scale = np.where(spread > 0, spread, 1)
        scaled = _scaled(features, scale)
        centre = scaled.mean(axis=0)
        centred = scaled - centre

        wanted = FINGERPRINT_WIDTH if with_fingerprints else 2 * _MOST_RECONSTRUCTION_AXES
        principal = _shared_axes(centred, owners, wanted)
        principal_count = principal.shape[1]
        # Random directions fill up the axes, so that a fingerprint has its full width however few
        # principal axes there are. QR makes them orthogonal to those.
        at_random = np.random.default_rng(0).normal(size=(width, wanted - principal_count))
        axes, _ = np.linalg.qr(np.hstack([principal, at_random]))
        axes = np.pad(axes, [[0, 0], [0, wanted - axes.shape[1]]]).astype(np.float32)

        usual_axes = min(
            _MOST_RECONSTRUCTION_AXES, width // 2, count // _INSTANCES_FOR_AN_AXIS, principal_count
        )
        deviations = (centred @ axes).std(axis=0)
        no_thresholds = np.full(3, np.inf, np.float32)
        return cls(scale, centre, axes, deviations, np.array([usual_axes]), no_thresholds)

    def with_thresholds(self, scores: np.ndarray, owners: np.ndarray) -> Self:
        """Returns a copy with thresholds, from instances' out-of-fold scores and their cases."""
        cases, case_of_instance = np.unique(owners, return_inverse=True)
        means = np.bincount(case_of_instance, scores) / np.bincount(case_of_instance)
        highest = np.full(len(cases), -np.inf)
        np.maximum.at(highest, case_of_instance, scores)
        for_mean = _threshold(means, _SHARE_OF_CASES_BY_MEAN)
        for_highest = _threshold(highest, _SHARE_OF_CASES_BY_WORST)
        for_naming = min(_threshold(scores, _SHARE_OF_INSTANCES_NAMED), for_highest)
        return replace(self, thresholds=np.array([for_mean, for_highest, for_naming], np.float32))

    def scores(self, features: Array) -> Array:
        """Returns [instances]: the logarithm of each one's squared reconstruction error."""
        xp = namespace_of(features)
        centred = _scaled(features, self.scale) - self.centre
        count = int(self.usual_axes[0])
        axes = self.axes[:, :count]
        limits = _USUAL_DEVIATIONS * self.deviations[:count]
        along_axes = xp.clip(centred @ axes, -limits, limits)
        reconstructed = xp.inner(along_axes, axes)
        return xp.log(xp.sum((centred - reconstructed) ** 2, axis=1) + 1e-6)

    def excess(self, score: float) -> float:
        """Returns an instance's reconstruction error as a multiple of the threshold for naming it.

        A score is the logarithm of a squared error, hence the halving and the exponential.
        """
        return float(np.exp((score - self.thresholds[2]) / 2))

    @property
    def whitening_divisors(self) -> np.ndarray:
        """Returns what a fingerprint's position along each axis is divided by."""
        floor = 1e-2 * self.deviations[0]
        return (self.deviations + floor + 1e-12) ** _WHITENING_POWER

    def fingerprints(self, features: Array) -> Array:
        """Returns [instances, FINGERPRINT_WIDTH] of length 1, to look for reused photos by."""
        whitened_axes = self.axes / self.whitening_divisors
        centred = _scaled(features, self.scale) - self.centre
        return namespace_of(features).l2_normalize(centred @ whitened_axes)

    def flag(self, scores: Array, is_used: Array) -> tuple[Array, Array]:
        """Returns masks of the unfamiliar bags [bags], and of the instances to name to a reviewer.

        `scores` and `is_used`, which is false for padding, are [bags, instances].
        """
        xp = namespace_of(scores, is_used)
        for_mean, for_highest, for_naming = self.thresholds.tolist()
        total = xp.sum(xp.where(is_used, scores, 0.0), axis=1)
        count = xp.sum(xp.astype(is_used, np.float32), axis=1)
        has_high_mean = (count > 0) & (xp.divide_no_nan(total, count) > for_mean)
        has_high_instance = xp.any(is_used & (scores > for_highest), axis=1)
        is_named = (scores > for_naming) | (has_high_mean[:, None] & (scores > for_mean))
        return has_high_mean | has_high_instance, is_used & is_named


def _shared_axes(centred: np.ndarray, owners: np.ndarray, wanted: int) -> np.ndarray:
    """Returns [width, axes]: too few axes to span the cases, and none that points at one case.

    Either would let a training case be read from the model. `centred` is [instances, width],
    `owners` has each instance's case, and `wanted` is the most axes to return.
    """
    cases, case_of_instance = np.unique(owners, return_inverse=True)
    count = min(wanted, len(cases) // FEWEST_CASES)
    axes = principal_axes(centred, count + _SPARE_AXES, rounds=1).axes[:, :count]
    squares = np.zeros((axes.shape[1], len(cases)))
    for axis, positions in enumerate(axes.T @ centred.T):
        squares[axis] = np.bincount(case_of_instance, positions**2)
    # [axes, cases]: each case's share of each axis's variance.
    shares = squares / squares.sum(axis=1, keepdims=True)
    # This is n if n cases share an axis equally, and near 1 if one case dominates it.
    effective_cases = 1 / np.square(shares).sum(axis=1)
    return axes[:, effective_cases >= FEWEST_CASES]


def _scaled(features: Array, scale: np.ndarray) -> Array:
    """Returns the features divided by `scale` or, if that is empty, by their own lengths."""
    xp = namespace_of(features)
    features = xp.astype(features, np.float32)
    return features / scale if len(scale) else xp.l2_normalize(features)


def _threshold(values: np.ndarray, share_above: float) -> float:
    """Returns a conformal quantile: a new value exceeds it with a chance of `share_above` at most.

    With too few values for that, it lies above them all, and some deviations above their median.
    """
    rank = math.ceil((len(values) + 1) * (1 - share_above))
    if rank <= len(values):
        return float(np.sort(values)[rank - 1]) + _ROUNDING
    median = np.median(values)
    deviation = max(_MAD_TO_DEVIATION * np.median(np.abs(values - median)), 0.01)
    return float(max(values.max() + _ROUNDING, median + _LEAST_DEVIATIONS * deviation))
