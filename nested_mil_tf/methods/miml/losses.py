"""The losses of MIML-FCN+. Targets are 1 or 0 here, and stand for the paper's +1 and -1."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf


class LabelLosses(NamedTuple):
    values: tf.Tensor
    """[bags, classes], which add up to each bag's loss."""
    involved: tf.Tensor
    """[bags, classes]: 1 for the labels whose scores the loss compares."""


PointwiseLoss = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], LabelLosses]


def square_loss(scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> LabelLosses:
    """|Y - F(X)|^2, label by label."""
    return LabelLosses(known * (2 * targets - 1 - scores) ** 2, known)


def logistic_loss(scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> LabelLosses:
    """Unlike the square loss, it spends nothing on the many negatives that are already clear."""
    return LabelLosses(known * tf.nn.softplus((1 - 2 * targets) * scores), known)


def ranking_loss(
    scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor, draws: tf.Tensor
) -> LabelLosses:
    """Equation 11, for one sampled relevant label a bag.

    `draws` is uniform, [2, bags, classes + 1].

    Irrelevant labels are tried in random order until one violates the margin. If it is the
    v-th, the pair's hinge is weighted by 1 + 1/2 + ... + 1/floor(irrelevant labels / v). As in
    MIMLfast, a threshold label ranks between the relevant and the irrelevant ones; ours is fixed
    at zero. It lets a bag with no labels teach something, and gives scores a common origin.
    Half the pair's loss goes to each of its labels.
    """
    pad = [[0, 0], [0, 1]]
    scores = tf.pad(scores, pad)
    relevant = tf.pad(targets * known, pad, constant_values=1.0)
    pick_draws, order_draws = tf.unstack(draws, 2)
    picked = tf.one_hot(tf.argmax(relevant * (1 + pick_draws), axis=1), scores.shape[1])
    irrelevant = tf.pad((1 - targets) * known, pad, constant_values=1.0) * (1 - picked) > 0
    hinges = 1 + scores - tf.reduce_sum(picked * scores, axis=1, keepdims=True)
    violates = irrelevant & (hinges > 0)
    turns = tf.where(violates, order_draws, 2.0)
    violator = tf.one_hot(tf.argmin(turns, axis=1), scores.shape[1]) * tf.cast(violates, tf.float32)
    tried = irrelevant & (order_draws <= tf.reduce_min(turns, axis=1, keepdims=True))
    rank = tf.floor(tf.math.divide_no_nan(_count(irrelevant), _count(tried)))
    terms = tf.range(1, scores.shape[1] + 1, dtype=tf.float32)
    weight = tf.reduce_sum(tf.cast(terms <= rank, tf.float32) / terms, axis=1, keepdims=True)
    loss = weight * tf.reduce_sum(violator * hinges, axis=1, keepdims=True)
    pair = (picked + violator)[:, :-1]
    return LabelLosses(tf.math.divide_no_nan(pair, tf.reduce_sum(pair, 1, True)) * loss, pair)


def _count(marks: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(marks, tf.float32), axis=1, keepdims=True)


def slack_gap(losses: LabelLosses, slack: tf.Tensor, per_label: bool) -> tf.Tensor:
    """L - F* of equations 8, 10 and 12, from the slack stream's [bags, classes].

    As printed, the outputs of the labels involved are summed and the gap is [bags, 1].
    """
    gaps = losses.values - slack * losses.involved
    return gaps if per_label else tf.reduce_sum(gaps, axis=1, keepdims=True)
