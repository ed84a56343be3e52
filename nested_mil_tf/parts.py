"""The papers' pieces, as Keras layers and losses to build other models from. All are public."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.layers.pooling import AttentionPooling, MaxPooling, MeanPooling, weighted_mean
from nested_mil_tf.methods.miml import losses
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.stream import Stream
from nested_mil_tf.methods.nested.solver import NeutralSolver

__all__ = [
    "AttentionPooling",
    "MaxPooling",
    "MeanPooling",
    "MimlStream",
    "NeutralInstance",
    "privileged_loss",
    "square_loss",
]
_stored = keras.saving.register_keras_serializable("nested_mil")
for _pooling in (AttentionPooling, MaxPooling, MeanPooling):
    _stored(_pooling)


@_stored
class NeutralInstance(keras.layers.Layer):
    """Takes photos [bags, slots, side, side, 3] in [0, 255] and which are present [bags, slots].

    Gives each bag a photo [bags, side, side, 3] that `tower` embeds near the mean of the bag's
    own. It is a constant: no gradient passes through it.
    """

    def __init__(self, tower: keras.Layer, steps: int = 100, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tower, self.steps = tower, steps

    def build(self, photos_shape: Any) -> None:
        side = photos_shape[2]
        width = self.tower(keras.Input((side, side, 3))).shape[-1]
        with tf.init_scope():
            self._solver = NeutralSolver(lambda own: self.tower(own, training=False), side, width)

    def call(self, photos: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        solved = tf.py_function(self._solved, [tf.stop_gradient(photos), present], tf.float32)
        return tf.stop_gradient(tf.ensure_shape(solved, self.compute_output_shape(photos.shape)))

    def _solved(self, photos: tf.Tensor, present: tf.Tensor) -> np.ndarray:
        embedded = self._solver.embed(tf.reshape(photos, [-1, *photos.shape[2:]]))
        embedded = tf.reshape(embedded, [*present.shape, -1])
        means = weighted_mean(embedded, tf.cast(present, tf.float32))
        gaps = tf.where(present, tf.norm(embedded - means[:, None], axis=-1), np.inf)
        nearest = tf.gather(photos, tf.argmin(gaps, axis=1), batch_dims=1)
        return self._solver.solve(
            nearest, means, np.zeros(len(means), np.float32), self.steps
        ).pixels

    def compute_output_shape(self, photos_shape: Any, present_shape: Any = None) -> Any:
        return (photos_shape[0], *photos_shape[2:])

    def get_config(self) -> dict[str, Any]:
        tower = keras.saving.serialize_keras_object(self.tower)
        return super().get_config() | {"tower": tower, "steps": self.steps}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "NeutralInstance":
        return cls(**config | {"tower": keras.saving.deserialize_keras_object(config["tower"])})


@_stored
class MimlStream(keras.layers.Layer):
    """Takes instances [bags, instances, width] and which are present [bags, instances].

    Gives each label's highest score [bags, labels], and zeros for an empty bag. With `neighbours`
    it is the graph form, whose first filters also see that many nearest instances.
    """

    def __init__(
        self,
        labels: int,
        layer_pairs: int = 1,
        filters: int = 2048,
        neighbours: int = 0,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.labels, self.layer_pairs, self.filters = labels, layer_pairs, filters
        self.neighbours, self.seed = neighbours, seed

    def build(self, instances_shape: Any) -> None:
        unused: dict[str, Any] = {"epochs": 1, "batch_size": 1, "learning_rate": 1.0, "slots": [1]}
        config = MimlConfig(**self._shape(), **unused)
        self.stream = Stream(config, instances_shape[-1], self.labels)

    def call(self, instances: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        rows = tf.where(present, tf.reshape(tf.range(tf.size(present)), tf.shape(present)), -1)
        return self.stream.score(tf.reshape(instances, [-1, instances.shape[-1]]), rows).maxima()

    def compute_output_shape(self, instances_shape: Any, present_shape: Any = None) -> Any:
        return (instances_shape[0], self.labels)

    def _shape(self) -> dict[str, Any]:
        return {n: getattr(self, n) for n in ("layer_pairs", "filters", "neighbours", "seed")}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"labels": self.labels, **self._shape()}


@_stored
def square_loss(targets: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """[bags], from [bags, labels]. Targets of 1 and 0 pull scores to +1 and -1."""
    return tf.reduce_sum(_label_losses(targets, scores).values, axis=1)


def privileged_loss(
    targets: tf.Tensor, scores: tf.Tensor, slack_scores: tf.Tensor, slack_lambda: float
) -> tf.Tensor:
    """[bags]: L + lambda (L - F*)^2, for the square loss L and the slack stream's summed F*."""
    own = _label_losses(targets, scores)
    gap = losses.slack_gap(own, slack_scores, per_label=False)[:, 0]
    return tf.reduce_sum(own.values, axis=1) + slack_lambda * gap**2


def _label_losses(targets: tf.Tensor, scores: tf.Tensor) -> losses.LabelLosses:
    scores = tf.convert_to_tensor(scores)
    return losses.square_loss(scores, tf.cast(targets, scores.dtype), tf.ones_like(scores))
