"""The losses of MIML-FCN+.

`scores` are the paper's F(X). They, `targets` and `known` are [bags, classes]. Targets are 1 or 0,
and stand for the paper's Y of +1 and -1. `known` is 0 for a label that is left out of the loss.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

# The ranking loss tries labels in the order of uniform draws in [0, 1). This sorts after them all.
_AFTER_EVERY_DRAW = 2.0


class LabelLosses(NamedTuple):
    """A loss L(Y, F(X)), label by label."""

    values: tf.Tensor
    """[bags, classes], which add up to each bag's loss."""
    involved: tf.Tensor
    """[bags, classes]: 1 for the labels whose scores the loss compares."""

    def by_bag(self) -> tf.Tensor:
        """Returns each bag's loss, [bags]."""
        return tf.reduce_sum(self.values, axis=1)


PointwiseLoss = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], LabelLosses]
"""A loss that takes each label by itself, from scores, targets and which are known."""


def square_loss(scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> LabelLosses:
    """Returns |Y - F(X)|^2, the first term of equation 10."""
    signs = 2 * targets - 1
    return LabelLosses(known * (signs - scores) ** 2, known)


def logistic_loss(scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> LabelLosses:
    """Returns the binary cross-entropy, which is not the paper's.

    The square loss pulls even a very low score back to -1. This one gives almost no gradient for
    the many absent labels whose scores are already low.
    """
    signs = 2 * targets - 1
    return LabelLosses(known * tf.nn.softplus(-signs * scores), known)


def ranking_loss(
    scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor, draws: tf.Tensor
) -> LabelLosses:
    """Returns equation 11, for one sampled relevant label a bag.

    Irrelevant labels are tried in random order until one violates the margin. If it is the
    v-th, the pair's hinge is weighted by S = 1 + 1/2 + ... + 1/floor(irrelevant labels / v). As in
    MIMLfast, a threshold label ranks between the relevant and the irrelevant ones; ours is fixed
    at zero. It lets a bag with no labels teach something, and gives scores a common origin.
    Half the pair's loss goes to each of its labels, or all of it if the other is the threshold.

    `draws` is uniform, [2, bags, classes + 1]. The first half picks the relevant label, and the
    second orders the irrelevant ones.
    """
    pick_draws, order_draws = tf.unstack(draws, 2)
    # The threshold is one more label, which counts as both relevant and irrelevant.
    one_more_label = [[0, 0], [0, 1]]
    scores = tf.pad(scores, one_more_label)
    relevant = tf.pad(targets * known, one_more_label, constant_values=1.0)
    irrelevant = tf.pad((1 - targets) * known, one_more_label, constant_values=1.0)
    label_count = scores.shape[1]

    # `picked` and `violator` are one-hot: the paper's y and y-bar. A bag may have no violator.
    # Adding 1 lifts every relevant label above the others' zeros, even if its draw is 0.
    picked = tf.one_hot(tf.argmax(relevant * (1 + pick_draws), axis=1), label_count)
    is_rival = irrelevant * (1 - picked) > 0
    hinges = 1 + scores - _sum_over_labels(picked * scores)
    violates = is_rival & (hinges > 0)
    violators_turns = tf.where(violates, order_draws, _AFTER_EVERY_DRAW)
    violator = tf.one_hot(tf.argmin(violators_turns, axis=1), label_count)
    violator *= tf.cast(violates, tf.float32)  # argmin names a label even if none violates.

    was_tried = is_rival & (order_draws <= tf.reduce_min(violators_turns, axis=1, keepdims=True))
    rank = tf.floor(tf.math.divide_no_nan(_count_labels(is_rival), _count_labels(was_tried)))
    denominators = tf.range(1, label_count + 1, dtype=tf.float32)
    harmonic_sum = _sum_over_labels(tf.cast(denominators <= rank, tf.float32) / denominators)
    loss = harmonic_sum * _sum_over_labels(violator * hinges)

    pair = (picked + violator)[:, :-1]  # Without the threshold label.
    shares = tf.math.divide_no_nan(pair, _sum_over_labels(pair))
    return LabelLosses(shares * loss, pair)


def slack_gap(losses: LabelLosses, slack: tf.Tensor, per_label: bool) -> tf.Tensor:
    """Returns L - F* of equations 8, 10 and 12, from the slack stream's F*, [bags, classes].

    Those equations subtract F* from a bag's whole loss, yet equation 9 makes it a vector. As
    printed, the outputs of the labels involved are summed, and the gap is [bags, 1]. With
    `per_label`, each output models its own label's loss, and the gap is [bags, classes].
    """
    gaps = losses.values - slack * losses.involved
    return gaps if per_label else _sum_over_labels(gaps)


def _sum_over_labels(values: tf.Tensor) -> tf.Tensor:
    """Sums [bags, labels] to [bags, 1]."""
    return tf.reduce_sum(values, axis=1, keepdims=True)


def _count_labels(is_marked: tf.Tensor) -> tf.Tensor:
    return _sum_over_labels(tf.cast(is_marked, tf.float32))
