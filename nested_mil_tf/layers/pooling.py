"""Merging the embeddings in a sub-bag's slots."""

from typing import Any

import keras
import tensorflow as tf

_FAR_BELOW = -1e30


def masked_max(values: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    """The largest of [..., slots, width] over the present slots; zeros where there is none."""
    largest = tf.reduce_max(tf.where(present[..., None], values, _FAR_BELOW), axis=-2)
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
        return (*embeddings_shape[:-2], embeddings_shape[-1])


class MeanPooling(Pooling):
    def call(self, embeddings: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        return weighted_mean(embeddings, tf.cast(present, embeddings.dtype))


class MaxPooling(Pooling):
    def call(self, embeddings: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        return masked_max(embeddings, present)


class AttentionPooling(Pooling):
    """Gated attention (Ilse, Tomczak and Welling, 2018), which starts as the mean."""

    def __init__(self, units: int = 64, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.seed = units, seed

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
        weights = tf.nn.softmax(tf.where(present, logits, _FAR_BELOW))
        return weighted_mean(embeddings, weights * tf.cast(present, weights.dtype))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "seed": self.seed}


def make_pooling(name: str, attention_units: int, seed: int) -> Pooling:
    if name == "attention":
        return AttentionPooling(attention_units, seed)
    return {"mean": MeanPooling, "max": MaxPooling}[name]()
