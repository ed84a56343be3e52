"""One stream of MIML-FCN+: layer pairs and a classifier, run on every instance of a bag."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from nested_mil_tf.layers.pooling import masked_max
from nested_mil_tf.layers.standardiser import Standardiser
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.graph import neighbourhoods
from nested_mil_tf.train_loop.optimiser import VariableGroup

FAR_BELOW = -1e30


class InstanceScores(NamedTuple):
    values: tf.Tensor
    """[bags, instances, outputs]."""
    present: tf.Tensor
    """[bags, instances]."""

    def maxima(self) -> tf.Tensor:
        """The global max pooling: [bags, outputs]."""
        return masked_max(self.values, self.present)

    def winners(self, among: tf.Tensor | None = None) -> tf.Tensor:
        """The position of each output's highest instance: [bags, outputs]."""
        allowed = self.present[..., None] if among is None else self.present[..., None] & among
        return tf.argmax(tf.where(allowed, self.values, FAR_BELOW), axis=1, output_type=tf.int32)

    def mark(self, positions: tf.Tensor) -> tf.Tensor:
        """Turns positions [bags, any] into a mask [bags, instances]."""
        return tf.reduce_any(positions[..., None] == tf.range(tf.shape(self.values)[1]), axis=1)


Needed = Callable[[InstanceScores], tf.Tensor]
"""Marks the [bags, instances] on which a loss depends."""


class Stream(keras.layers.Layer):
    """A 1x1 convolution over instances is a dense layer, and the graph's k x 1 convolution is a
    dense layer over an instance and its neighbours side by side."""

    def __init__(self, config: MimlConfig, width: int, outputs: int) -> None:
        super().__init__(autocast=False)
        seed = config.seed
        self.neighbours = neighbours = config.neighbours
        self._near_copies = neighbours + 1 if config.backbone else 1
        self.standardiser = Standardiser(width)
        sizes = [width * (neighbours + 1), *[config.filters] * config.layer_pairs, outputs]
        # The classifier starts small, so that the max over many instances starts near zero.
        gains = [*[1.0] * config.layer_pairs, 0.02]
        self.kernels = [
            self.add_weight(
                sizes[at : at + 2],
                keras.initializers.VarianceScaling(gain, seed=seed + at),
                name=f"kernel{at}",
            )
            for at, gain in enumerate(gains)
        ]
        self.biases = [
            self.add_weight((size,), "zeros", name=f"bias{at}") for at, size in enumerate(sizes[1:])
        ]
        self.dropout = keras.layers.Dropout(config.dropout, seed=seed) if config.dropout else None
        self.noise = (
            keras.layers.GaussianNoise(config.feature_noise, seed=seed)
            if config.feature_noise
            else None
        )
        self.limit = config.feature_limit
        self.unit_length = config.unit_length
        self.pool_filters = config.pool_filters
        self.built = True

    def variable_groups(self, rate: float, weight_decay: float = 0.0) -> list[VariableGroup]:
        """A region's neighbours overlap it, so at the full rate the graph's first layer would
        take k + 1 steps at once."""
        first, *others = self.kernels
        return [
            VariableGroup([*others, *self.biases], rate, weight_decay),
            VariableGroup([first], rate / self._near_copies, weight_decay),
        ]

    def score(
        self,
        features: tf.Tensor,
        rows_by_bag: tf.Tensor,
        training: bool = False,
        needed: Needed | None = None,
    ) -> InstanceScores:
        """Scores features [rows, width], which `rows_by_bag` [bags, instances] place in bags.

        A negative member is padding. With `needed`, everything is scored without a gradient, in
        the features' own precision, and only what it marks is scored again and stays present.
        """
        if training and self.noise:
            noise = self.noise(tf.zeros_like(features), training=True)
            features += tf.math.divide_no_nan(noise, self.standardiser.gain)
        present = rows_by_bag >= 0
        places = tf.where(present)
        rows = tf.gather_nd(rows_by_bag, places)[:, None]
        if self.neighbours:
            padded = tf.stop_gradient(tf.gather(features, tf.maximum(rows_by_bag, 0)))
            in_space = self.standardiser(tf.cast(padded, tf.float32))
            near = neighbourhoods(in_space, present, self.neighbours)
            rows = tf.gather_nd(tf.gather(rows_by_bag, near, batch_dims=1), places)
        keeps = [
            self.dropout(tf.ones([tf.shape(rows)[0], kernel.shape[1]]), training=True)
            for kernel in self.kernels[:-1]
            if training and self.dropout
        ]

        def in_bags(values: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
            shape = tf.concat([tf.shape(rows_by_bag, tf.int64), [values.shape[-1]]], axis=0)
            return tf.ensure_shape(tf.scatter_nd(at, values, shape), [None, None, values.shape[-1]])

        if needed:
            everything = self._classify(self._filters(tf.gather(features, rows), keeps))
            first_pass = InstanceScores(tf.stop_gradient(in_bags(everything, places)), present)
            present &= needed(first_pass)
            chosen = tf.where(tf.gather_nd(present, places))[:, 0]
            rows, places, *keeps = (tf.gather(part, chosen) for part in (rows, places, *keeps))
        inputs = tf.gather(features, rows)
        filters = self._filters(tf.cast(inputs, tf.float32) if training else inputs, keeps)
        if self.pool_filters:
            return self._pooled_scores(in_bags(filters, places), present, training)
        return InstanceScores(in_bags(self._classify(filters), places), present)

    def _pooled_scores(
        self, filters: tf.Tensor, present: tf.Tensor, training: bool
    ) -> InstanceScores:
        """Classifies each filter's max, as MI-Net does. The instance whose won filters add most
        to a score gets that score, and the others get less by as much as they add less."""
        # After a ReLU, padding's zeros change no max.
        maxima = tf.reduce_max(filters, axis=1)
        scores = self._classify(maxima)[:, None]
        if training:
            return InstanceScores(scores, tf.reduce_any(present, axis=1, keepdims=True))
        won = tf.where(filters == maxima[:, None], filters, 0.0)
        shares = tf.tensordot(won, self.kernels[-1], 1)
        shortfalls = masked_max(shares, present)[:, None] - shares
        return InstanceScores(scores - shortfalls, present)

    def _classify(self, filters: tf.Tensor) -> tf.Tensor:
        return tf.cast(self._layer(filters, -1), tf.float32)

    def _layer(self, inputs: tf.Tensor, at: int) -> tf.Tensor:
        kernel, bias = (tf.cast(own[at], inputs.dtype) for own in (self.kernels, self.biases))
        return tf.nn.bias_add(inputs @ kernel, bias)

    def _filters(self, inputs: tf.Tensor, keeps: Sequence[tf.Tensor]) -> tf.Tensor:
        """[instances, neighbours + 1, width] to the classifier's input, [instances, filters]."""
        dtype = inputs.dtype
        flowing = self.standardiser(inputs)
        if self.unit_length:
            mean_square = tf.reduce_mean(tf.cast(flowing**2, tf.float32), axis=-1, keepdims=True)
            flowing *= tf.cast(tf.math.rsqrt(mean_square + 1e-6), dtype)
        flowing = tf.reshape(flowing, [-1, self.kernels[0].shape[0]])
        if self.limit:
            flowing = tf.clip_by_value(flowing, -self.limit, self.limit)
        for at in range(len(self.kernels) - 1):
            flowing = tf.nn.relu(self._layer(flowing, at))
            flowing = flowing * tf.cast(keeps[at], dtype) if keeps else flowing
        return flowing
