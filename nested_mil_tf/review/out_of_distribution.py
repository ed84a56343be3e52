"""How unlike the training photos or vectors one is, at a size that does not grow with them."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import tensorflow as tf
from sklearn.utils.extmath import randomized_svd

from nested_mil_tf.review.neighbours import PRINT_WIDTH
from nested_mil_tf.storage import FEWEST_CASES

# With more, the training photos' axes begin to explain junk too.
_USUAL_AXES = 20
_INSTANCES_FOR_AN_AXIS = 10
_USUAL_DEVIATIONS = 4.0
# The shares of held-out cases, and of their instances, that lie above each bar.
_ODD_CASES, _CASES_WITH_AN_ODD_INSTANCE, _NAMED_INSTANCES = 0.01, 0.0125, 0.01
_LEAST_DEVIATIONS = 2.5
# Equal instances must not be parted by the last bits of their oddness.
_ROUNDING = 1e-3


@dataclass(frozen=True)
class OutOfDistribution:
    """The principal axes of the training features. What they leave unexplained is odd."""

    scale: np.ndarray
    """[width], to divide features by; empty where they are scaled to a length of 1 instead."""
    centre: np.ndarray
    axes: np.ndarray
    """[width, PRINT_WIDTH]: those that cases share, then random ones, and zeros past the width."""
    deviations: np.ndarray
    """Along each axis."""
    usual_axes: np.ndarray
    """How many of the first explain a familiar instance."""
    bars: np.ndarray
    """Of oddness: a case's mean, a case's worst instance, and an instance worth naming."""

    @classmethod
    def fitted(
        cls, features: np.ndarray, owners: np.ndarray, same_units: bool, with_prints: bool = True
    ) -> Self:
        """`owners` are the instances' cases. It finds nothing odd until it is given `with_bars`.

        Oddness alone needs far fewer axes than prints do.
        """
        count, width = features.shape
        spread = features.std(axis=0)
        scale = np.zeros(0, np.float32) if same_units else np.where(spread > 0, spread, 1)
        scaled = _scaled(features, scale).numpy()
        centre = scaled.mean(axis=0)
        shared = _shared_axes(
            scaled - centre, owners, PRINT_WIDTH if with_prints else 2 * _USUAL_AXES
        )
        at_random = np.random.default_rng(0).normal(size=(width, PRINT_WIDTH - shared.shape[1]))
        axes = np.linalg.qr(np.hstack([shared, at_random]))[0]
        axes = np.pad(axes, [[0, 0], [0, PRINT_WIDTH - axes.shape[1]]]).astype(np.float32)
        usual = min(_USUAL_AXES, width // 2, count // _INSTANCES_FOR_AN_AXIS, shared.shape[1])
        deviations = ((scaled - centre) @ axes).std(axis=0)
        return cls(scale, centre, axes, deviations, np.array([usual]), np.full(3, np.inf, "f4"))

    def with_bars(self, oddness: np.ndarray, owners: np.ndarray) -> Self:
        """From instances that were scored by a fit without their own case, the `owners`."""
        cases, places = np.unique(owners, return_inverse=True)
        means = np.bincount(places, oddness) / np.bincount(places)
        worst = np.full(len(cases), -np.inf)
        np.maximum.at(worst, places, oddness)
        worst_bar = _bar(worst, _CASES_WITH_AN_ODD_INSTANCE)
        named_bar = min(_bar(oddness, _NAMED_INSTANCES), worst_bar)
        bars = [_bar(means, _ODD_CASES), worst_bar, named_bar]
        return replace(self, bars=np.array(bars, np.float32))

    def oddness(self, features: tf.Tensor) -> tf.Tensor:
        """[instances]: the log of the squared distance from the usual part of the first axes."""
        centred, count = _scaled(features, self.scale) - self.centre, int(self.usual_axes[0])
        axes, limits = self.axes[:, :count], _USUAL_DEVIATIONS * self.deviations[:count]
        usual = tf.matmul(tf.clip_by_value(centred @ axes, -limits, limits), axes, transpose_b=True)
        return tf.math.log(tf.reduce_sum((centred - usual) ** 2, axis=1) + 1e-6)

    def excess(self, oddness: float) -> float:
        """The distance as a multiple of that from which an instance is named."""
        return float(np.exp((oddness - self.bars[2]) / 2))

    def prints(self, features: tf.Tensor) -> tf.Tensor:
        """[instances, PRINT_WIDTH] of length 1, to look a photo up by. Evening the axes out in
        part favours what is particular to a photo over what its kind shares."""
        evened = self.axes / (self.deviations + 1e-2 * self.deviations[0] + 1e-12) ** 0.75
        return tf.math.l2_normalize((_scaled(features, self.scale) - self.centre) @ evened, axis=1)

    def judge(self, oddness: tf.Tensor, used: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes [bags, instances]. Marks the unfamiliar bags, and the instances to name."""
        case_bar, worst_bar, named_bar = self.bars.tolist()
        weights = tf.cast(used, tf.float32)
        # NaN for a bag without instances, which is above no bar.
        mean = tf.reduce_sum(tf.where(used, oddness, 0.0), axis=1) / tf.reduce_sum(weights, axis=1)
        as_a_whole = mean > case_bar
        named = (oddness > named_bar) | (as_a_whole[:, None] & (oddness > case_bar))
        return as_a_whole | tf.reduce_any(used & (oddness > worst_bar), axis=1), used & named


def _shared_axes(centred: np.ndarray, owners: np.ndarray, wanted: int) -> np.ndarray:
    """Principal axes [width, axes]: too few to span the cases, and none that points at one."""
    cases, places = np.unique(owners, return_inverse=True)
    most = min(wanted, centred.shape[1], len(cases) // FEWEST_CASES)
    along, _, axes = randomized_svd(centred, max(most, 1), n_iter=2, random_state=0)
    parts = np.stack([np.bincount(places, own**2) for own in along.T])
    # Each axis's parts add up to 1, so this is the number of cases that it effectively rests on.
    return axes[1 / np.square(parts).sum(axis=1) >= FEWEST_CASES].T


def _scaled(features: tf.Tensor, scale: np.ndarray) -> tf.Tensor:
    features = tf.convert_to_tensor(features, tf.float32)
    return features / scale if len(scale) else tf.math.l2_normalize(features, axis=1)


def _bar(values: np.ndarray, share_above: float) -> float:
    """A new value exceeds it with at most this chance. With too few, their spread sets it."""
    rank = math.ceil((len(values) + 1) * (1 - share_above))
    if rank <= len(values):
        return float(np.sort(values)[rank - 1]) + _ROUNDING
    deviation = max(1.4826 * np.median(np.abs(values - np.median(values))), 0.01)
    return float(max(values.max() + _ROUNDING, np.median(values) + _LEAST_DEVIATIONS * deviation))
