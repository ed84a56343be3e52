"""Merging the embeddings in a sub-bag's slots: the nested paper's aggregation function f_a."""

from typing import Any

import keras
import tensorflow as tf

FAR_BELOW = -1e30
"""Stands in for minus infinity, so that padding never wins a max and gives no NaN."""


def masked_max(values: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    """Returns the max of [..., slots, width] over the present slots; zeros where there is none."""
    largest = tf.reduce_max(tf.where(present[..., None], values, FAR_BELOW), axis=-2)
    return tf.where(tf.reduce_any(present, axis=-1, keepdims=True), largest, 0.0)


def weighted_mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Averages [..., slots, width] with weights [..., slots]; zeros where they are all zero."""
    shares = tf.math.divide_no_nan(weights, tf.reduce_sum(weights, axis=-1, keepdims=True))
    return tf.reduce_sum(values * shares[..., None], axis=-2)


class Pooling(keras.layers.Layer):
    """Takes embeddings [..., slots, width] and which are present [..., slots], to [..., width].

    An empty sub-bag gives zeros.
    """

    def compute_output_shape(self, embeddings_shape: Any, present_shape: Any) -> Any:
        """Drops the axis of slots. Keras passes a shape for each of `call`'s arguments."""
        return (*embeddings_shape[:-2], embeddings_shape[-1])


class MeanPooling(Pooling):
    """Takes the element-wise average of the present embeddings."""

    def call(self, embeddings: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        return weighted_mean(embeddings, tf.cast(present, embeddings.dtype))


class MaxPooling(Pooling):
    """Takes the element-wise max of the present embeddings."""

    def call(self, embeddings: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        return masked_max(embeddings, present)


class AttentionPooling(Pooling):
    """Averages with the weights of gated attention (Ilse, Tomczak and Welling, 2018).

    An embedding h weighs softmax(w . (tanh(V h) * sigmoid(U h))). `gates` holds V and U side by
    side. `relevance` is w, which starts at zero, so the layer starts as the mean.
    """

    def __init__(self, units: int = 64, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.seed = seed

    def build(self, embeddings_shape: Any) -> None:
        self.gates = self.add_weight(
            (embeddings_shape[-1], 2 * self.units),
            keras.initializers.GlorotUniform(self.seed),
            name="gates",
        )
        self.relevance = self.add_weight((self.units,), "zeros", name="relevance")

    def call(self, embeddings: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        content, gate = tf.split(tf.tensordot(embeddings, self.gates, 1), 2, axis=-1)
        logits = tf.reduce_sum(tf.tanh(content) * tf.sigmoid(gate) * self.relevance, axis=-1)
        weights = tf.nn.softmax(tf.where(present, logits, FAR_BELOW))
        return weighted_mean(embeddings, weights * tf.cast(present, weights.dtype))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "seed": self.seed}


def make_pooling(name: str, attention_units: int, seed: int) -> Pooling:
    """Returns a new layer for "mean", "max" or "attention"."""
    if name == "attention":
        return AttentionPooling(attention_units, seed)
    return {"mean": MeanPooling, "max": MaxPooling}[name]()
