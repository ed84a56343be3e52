"""One stream of MIML-FCN+ (Figure 2): layer pairs and a classifier, run on every instance.

A layer pair is a 1x1 convolution and a ReLU. Over a bag's instances, a 1x1 convolution is a dense
layer. The k x 1 convolution of the graph form (section 3.3) is a dense layer over an instance and
its neighbours side by side.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from nested_mil_tf.layers.pooling import FAR_BELOW, masked_max
from nested_mil_tf.layers.standardiser import Standardiser
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.random_draws import draw, dropout_pool, noise_pool
from nested_mil_tf.train_loop.optimiser import VariableGroup
from tf_records import storage

# The classifier starts small, so that the max over many instances starts near zero.
_CLASSIFIER_VARIANCE_SCALE = 0.02
MEAN_SQUARE_EPSILON = 1e-6
"""Added to an instance's mean square before the instance is scaled to one length."""


class InstanceScores(NamedTuple):
    """Each instance's score for each output: f(x) of equation 1."""

    values: tf.Tensor
    """[bags, instances, outputs]."""
    present: tf.Tensor
    """[bags, instances] bool: False for padding."""

    def maxima(self) -> tf.Tensor:
        """Returns the global max pooling, F(X) of equation 4: [bags, outputs]."""
        return masked_max(self.values, self.present)

    def winners(self, among: tf.Tensor | None = None) -> tf.Tensor:
        """Returns the position of each output's highest instance: [bags, outputs].

        `among` [bags, instances, outputs] marks those that may win, if not all may.
        """
        may_win = self.present[..., None]
        if among is not None:
            may_win &= among
        return tf.argmax(tf.where(may_win, self.values, FAR_BELOW), axis=1, output_type=tf.int32)

    def is_winner(self, among: tf.Tensor | None = None) -> tf.Tensor:
        """Marks the [bags, instances] that are among the `winners` of any output."""
        positions = tf.range(tf.shape(self.values)[1])
        return tf.reduce_any(self.winners(among)[..., None] == positions, axis=1)


MarkNeeded = Callable[[InstanceScores], tf.Tensor]
"""Marks the [bags, instances] on which a loss depends."""


class Stream(keras.layers.Layer):
    """Scores instances of `width` features for each of `outputs` labels.

    The last of `kernels` and `biases` are the classifier's (W of equation 1), and the others are
    the layer pairs' (equation 6).
    """

    def __init__(self, config: MimlConfig, width: int, outputs: int, **kwargs: Any) -> None:
        """Makes the weights, from the config's seed."""
        super().__init__(autocast=False, **kwargs)
        self.supports_jit = False  # How many instances it scores depends on the mask's values.
        self.config = config
        self.width = width
        self.outputs = outputs
        self.neighbours = config.neighbours
        self._neighbours_overlap = bool(config.backbone)  # Regions of a photo do; vectors don't.
        self.standardiser = Standardiser(width)

        hidden_widths = [config.filters] * config.layer_pairs
        widths = [width * (config.neighbours + 1), *hidden_widths, outputs]
        scales = [1.0] * config.layer_pairs + [_CLASSIFIER_VARIANCE_SCALE]
        self.kernels = [
            self.add_weight(
                (widths[layer], widths[layer + 1]),
                keras.initializers.VarianceScaling(scale, seed=config.seed + layer),
                name=f"kernel{layer}",
            )
            for layer, scale in enumerate(scales)
        ]
        self.biases = [
            self.add_weight((units,), "zeros", name=f"bias{layer}")
            for layer, units in enumerate(widths[1:])
        ]

        # A generator's state is stored with the weights, so there is one only where it is used.
        self.dropout = config.dropout
        if self.dropout:
            self._dropout_seeds = keras.random.SeedGenerator(config.seed)
            self._dropout_pool = dropout_pool(self.dropout, config.seed)
        self.noise = config.feature_noise
        if self.noise:
            self._noise_seeds = keras.random.SeedGenerator(config.seed + 1)
            self._noise_pool = noise_pool(self.noise, config.seed)
        self.feature_limit = config.feature_limit
        self.unit_length = config.unit_length
        self.pool_filters = config.pool_filters
        self.built = True

    def variable_groups(self, rate: float, weight_decay: float = 0.0) -> list[VariableGroup]:
        """Returns the stream's weights for the optimiser, with the first kernel by itself.

        In the graph form, the first kernel reads a region and its k neighbours. They overlap, so
        their features are nearly the same, and one step would move the output k + 1 times as far.
        For regions, that kernel's rate is therefore divided by k + 1.
        """
        first_kernel, *later_kernels = self.kernels
        first_rate = rate / (self.neighbours + 1) if self._neighbours_overlap else rate
        return [
            VariableGroup([*later_kernels, *self.biases], rate, weight_decay),
            VariableGroup([first_kernel], first_rate, weight_decay),
        ]

    def score(
        self,
        features: tf.Tensor,
        rows_by_bag: tf.Tensor,
        training: bool = False,
        mark_needed: MarkNeeded | None = None,
    ) -> InstanceScores:
        """Scores every instance of some bags.

        Args:
            features: [rows, width].
            rows_by_bag: [bags, instances]: a row of `features`, or negative for padding.
            training: whether to apply noise and dropout, and to compute in float32.
            mark_needed: a shortcut, since only the winners of a max get a gradient. Everything
                is scored without a gradient, in the features' own precision. Only the instances
                that this marks are then scored again, with the same dropout, and stay present.
        """
        if training and self.noise:
            row_count = tf.shape(features)[0]
            noise = draw(self._noise_pool, row_count, features.shape[1], self._noise_seeds)
            # The noise is in standard deviations, and the features are not standardised yet.
            features += tf.math.divide_no_nan(noise, self.standardiser.gain)
        present = rows_by_bag >= 0
        coordinates = tf.where(present)  # [real instances, 2]: a bag, and a position in it.
        rows = tf.gather_nd(self._with_neighbours(features, rows_by_bag), coordinates)
        dropout_masks = self._dropout_masks(tf.shape(rows)[0]) if training else []

        if mark_needed:
            all_scores = self._classify(self._layer_pairs(tf.gather(features, rows), dropout_masks))
            all_scores = tf.stop_gradient(_into_bags(all_scores, coordinates, present))
            present &= mark_needed(InstanceScores(all_scores, present))
            needed = tf.where(tf.gather_nd(present, coordinates))[:, 0]
            rows = tf.gather(rows, needed)
            coordinates = tf.gather(coordinates, needed)
            dropout_masks = [tf.gather(mask, needed) for mask in dropout_masks]

        inputs = tf.gather(features, rows)
        if training:
            inputs = tf.cast(inputs, tf.float32)
        filters = self._layer_pairs(inputs, dropout_masks)
        if self.pool_filters:
            filters = _into_bags(filters, coordinates, present)
            return self._classify_pooled_filters(filters, present, training)
        return InstanceScores(_into_bags(self._classify(filters), coordinates, present), present)

    def score_padded(
        self, instances: tf.Tensor, present: tf.Tensor, training: bool = False
    ) -> InstanceScores:
        """Scores instances [bags, instances, width], of which `present` marks the real ones."""
        features = tf.reshape(instances, [-1, instances.shape[-1]])
        rows = tf.reshape(tf.range(tf.size(present)), tf.shape(present))
        return self.score(features, tf.where(present, rows, -1), training)

    def call(self, instances: tf.Tensor, present: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Returns the values of `score_padded`, for a functional graph."""
        return self.score_padded(instances, present, training).values

    def compute_output_shape(self, instances_shape: Any, present_shape: Any) -> Any:
        """Returns [bags, instances, outputs]. Keras passes a shape for each of `call`'s arrays."""
        return (*present_shape, self.outputs)

    def get_config(self) -> dict[str, Any]:
        sizes = {"width": self.width, "outputs": self.outputs}
        return super().get_config() | sizes | {"config": storage.to_json(self.config)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        others = dict(config)
        return cls(storage.from_json(others.pop("config"), MimlConfig, "A saved stream"), **others)

    def _with_neighbours(self, features: tf.Tensor, rows_by_bag: tf.Tensor) -> tf.Tensor:
        """Returns each instance's row and then its neighbours' rows: [bags, instances, k + 1]."""
        if not self.neighbours:
            return rows_by_bag[..., None]
        by_bag = tf.stop_gradient(tf.gather(features, tf.maximum(rows_by_bag, 0)))
        standardised = self.standardiser(tf.cast(by_bag, tf.float32))
        positions = neighbourhoods(standardised, rows_by_bag >= 0, self.neighbours)
        return tf.gather(rows_by_bag, positions, batch_dims=1)

    def _dropout_masks(self, instance_count: tf.Tensor) -> list[tf.Tensor]:
        """Draws a factor [instances, filters] for each layer pair, or none without dropout."""
        if not self.dropout:
            return []
        return [
            draw(self._dropout_pool, instance_count, kernel.shape[1], self._dropout_seeds)
            for kernel in self.kernels[:-1]
        ]

    def _layer_pairs(self, inputs: tf.Tensor, dropout_masks: Sequence[tf.Tensor]) -> tf.Tensor:
        """Returns phi(x) of equation 6, [instances, filters], from [instances, k + 1, width]."""
        dtype = inputs.dtype
        values = self.standardiser(inputs)
        if self.unit_length:
            mean_square = tf.reduce_mean(tf.cast(values**2, tf.float32), axis=-1, keepdims=True)
            values *= tf.cast(tf.math.rsqrt(mean_square + MEAN_SQUARE_EPSILON), dtype)
        values = tf.reshape(values, [-1, self.kernels[0].shape[0]])
        if self.feature_limit:
            values = tf.clip_by_value(values, -self.feature_limit, self.feature_limit)
        for layer in range(len(self.kernels) - 1):
            values = tf.nn.relu(self._dense(values, layer))
            if dropout_masks:
                values *= tf.cast(dropout_masks[layer], dtype)
        return values

    def _classify(self, filters: tf.Tensor) -> tf.Tensor:
        """Returns phi(x) W of equation 1, with a bias, in float32."""
        return tf.cast(self._dense(filters, layer=-1), tf.float32)

    def _dense(self, inputs: tf.Tensor, layer: int) -> tf.Tensor:
        """Applies a layer's kernel and bias, in the precision of the inputs."""
        kernel = tf.cast(self.kernels[layer], inputs.dtype)
        bias = tf.cast(self.biases[layer], inputs.dtype)
        return tf.nn.bias_add(inputs @ kernel, bias)

    def _classify_pooled_filters(
        self, filters: tf.Tensor, present: tf.Tensor, training: bool
    ) -> InstanceScores:
        """Takes the max of `filters` [bags, instances, filters], then classifies, as in MI-Net.

        That scores the bag and not its instances, so in training it counts as one instance.
        Outside training, `winners` must still name a real one. An instance's contribution is what
        the filters in which it has the max add to the bag's score. The largest contributor gets
        the bag's score, and one that contributes 0.3 less gets 0.3 less, so the max is unchanged.
        """
        # After a ReLU, padding's zeros change no max.
        maxima = tf.reduce_max(filters, axis=1)
        scores = self._classify(maxima)[:, None]
        if training:
            return InstanceScores(scores, tf.reduce_any(present, axis=1, keepdims=True))
        winning_filters = tf.where(filters == maxima[:, None], filters, 0.0)
        contributions = tf.tensordot(winning_filters, self.kernels[-1], 1)
        shortfalls = masked_max(contributions, present)[:, None] - contributions
        return InstanceScores(scores - shortfalls, present)


def _into_bags(values: tf.Tensor, coordinates: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    """Lays out `values` [real instances, width] as [bags, instances, width], with zero padding.

    `coordinates` [real instances, 2] are each one's bag and position. `present` gives the shape.
    """
    width = values.shape[-1]
    shape = tf.concat([tf.shape(present, tf.int64), [width]], axis=0)
    return tf.ensure_shape(tf.scatter_nd(coordinates, values, shape), [None, None, width])


def neighbourhoods(features: tf.Tensor, present: tf.Tensor, k: int) -> tf.Tensor:
    """Returns the nearest-neighbour graph of section 3.3, for features [bags, instances, width].

    It is int32 [bags, instances, k + 1]: each instance's position, then its k nearest, in order.
    Padding is never a neighbour; in a bag too small to have k, the instance stands in for the rest.
    """
    positions = tf.range(tf.shape(features)[1])
    # Squared distances, less the instance's own squared length, which changes no order.
    squared_lengths = tf.reduce_sum(features**2, axis=-1)
    distances = squared_lengths[:, None] - 2 * tf.matmul(features, features, transpose_b=True)
    is_candidate = present[:, None] & (positions[:, None] != positions)
    closeness = tf.where(is_candidate, -distances, FAR_BELOW)
    # top_k needs at least k to choose from.
    closeness = tf.pad(closeness, [[0, 0], [0, 0], [0, k]], constant_values=FAR_BELOW)
    nearest = tf.math.top_k(closeness, k)
    itself = tf.zeros_like(nearest.indices) + positions[:, None]
    neighbours = tf.where(nearest.values > FAR_BELOW, nearest.indices, itself)
    return tf.concat([itself[..., :1], neighbours], axis=-1)
