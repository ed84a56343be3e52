"""The poolings of pooling.py as Keras layers."""

from typing import Any

import keras
import tensorflow as tf

from nested_mil_tf.layers.pooling import attention_mean, masked_max, masked_mean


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
        return masked_mean(embeddings, present)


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
        return attention_mean(embeddings, present, self.gates, self.relevance)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "seed": self.seed}


def make_pooling(name: str, attention_units: int, seed: int) -> Pooling:
    """Returns a new layer for "mean", "max" or "attention"."""
    if name == "attention":
        return AttentionPooling(attention_units, seed)
    return {"mean": MeanPooling, "max": MaxPooling}[name]()
