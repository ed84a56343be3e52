"""The papers' pieces, as Keras layers and losses to build other models from."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.layers.pooling import weighted_mean
from nested_mil_tf.layers.pooling_layers import AttentionPooling, MaxPooling, MeanPooling
from nested_mil_tf.methods.miml import losses
from nested_mil_tf.methods.miml.boxes import pi_pooling
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.stream import InstanceScores, Stream
from nested_mil_tf.methods.nested.layers import AveragedScores, ClassifyPresent, Tower
from nested_mil_tf.methods.nested.solver import NeutralSolver
from nested_mil_tf.parts.base import UNREAD_SETTINGS

# So that a saved Keras model that holds one of these can be loaded again.
_serializable = keras.saving.register_keras_serializable("nested_mil")
for _pooling in (AttentionPooling, MaxPooling, MeanPooling):
    _serializable(_pooling)
for _layer in (AveragedScores, ClassifyPresent, Stream, Tower):
    _serializable(_layer)


@_serializable
class NeutralInstance(keras.layers.Layer):
    """Solves for each bag's neutral instance: equation 3 of the nested paper.

    It takes photos [bags, slots, side, side, 3] in [0, 255], and which are present [bags, slots].
    It gives each bag a photo [bags, side, side, 3] that `tower` embeds near the mean of the bag's
    embeddings, after `steps` steps of descent. That is a constant: no gradient passes through it.
    """

    def __init__(self, tower: keras.Layer, steps: int = 100, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tower = tower
        self.steps = steps

    def build(self, photos_shape: Any) -> None:
        """Makes a solver for photos of this size and for the tower's width."""
        side = photos_shape[2]
        width = self.tower(keras.Input((side, side, 3))).shape[-1]
        # Keras may build a layer while it traces a graph, and the solver must outlive that graph.
        with tf.init_scope():
            self._solver = NeutralSolver(
                lambda photos: self.tower(photos, training=False), side, width
            )

    def call(self, photos: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        """Solves eagerly even inside a graph, since the solver works on arrays."""
        solved = tf.py_function(self._solve, [tf.stop_gradient(photos), present], tf.float32)
        return tf.stop_gradient(tf.ensure_shape(solved, self.compute_output_shape(photos.shape)))

    def _solve(self, photos: tf.Tensor, present: tf.Tensor) -> np.ndarray:
        """Runs all the steps, eagerly, from the photo whose embedding is nearest each mean."""
        embeddings = self._solver.embed(tf.reshape(photos, [-1, *photos.shape[2:]]))
        embeddings = tf.reshape(embeddings, [*present.shape, -1])
        means = weighted_mean(embeddings, tf.cast(present, tf.float32))
        distances = tf.where(present, tf.norm(embeddings - means[:, None], axis=-1), np.inf)
        nearest_photos = tf.gather(photos, tf.argmin(distances, axis=1), batch_dims=1)
        tolerances = np.zeros(len(means), np.float32)  # So no solve stops early.
        return self._solver.solve(nearest_photos, means, tolerances, self.steps).pixels

    def compute_output_shape(self, photos_shape: Any, present_shape: Any = None) -> Any:
        """Drops the axis of slots. Keras passes a shape for each of `call`'s arguments."""
        return (photos_shape[0], *photos_shape[2:])

    def get_config(self) -> dict[str, Any]:
        tower = keras.saving.serialize_keras_object(self.tower)
        return super().get_config() | {"tower": tower, "steps": self.steps}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "NeutralInstance":
        tower = keras.saving.deserialize_keras_object(config["tower"])
        return cls(**{**config, "tower": tower})


@_serializable
class MimlStream(keras.layers.Layer):
    """One stream of MIML-FCN+, with its global max pooling: equation 4 of that paper.

    It takes instances [bags, instances, width], and which are present [bags, instances]. It gives
    each label's highest score [bags, labels], and zeros for an empty bag. With `neighbours` it is
    the graph form, whose first filters also see that many nearest instances.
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
        self.labels = labels
        self.layer_pairs = layer_pairs
        self.filters = filters
        self.neighbours = neighbours
        self.seed = seed

    def build(self, instances_shape: Any) -> None:
        config = MimlConfig(**self._stream_settings(), **UNREAD_SETTINGS)
        self.stream = Stream(config, instances_shape[-1], self.labels)

    def call(self, instances: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        return self.stream.score_padded(instances, present).maxima()

    def compute_output_shape(self, instances_shape: Any, present_shape: Any = None) -> Any:
        """Returns [bags, labels]. Keras passes a shape for each of `call`'s arguments."""
        return (instances_shape[0], self.labels)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"labels": self.labels, **self._stream_settings()}

    def _stream_settings(self) -> dict[str, Any]:
        """Returns the arguments that this layer and `MimlConfig` both take, by the same names."""
        return {
            "layer_pairs": self.layer_pairs,
            "filters": self.filters,
            "neighbours": self.neighbours,
            "seed": self.seed,
        }


@_serializable
class PiPooling(keras.layers.Layer):
    """Pools scores [bags, instances, labels] by boxes: equation 9 of the MIML-FCN+ paper.

    A label takes the mean of the instances that `on_box` marks for it, or without any the max.
    """

    def call(self, scores: tf.Tensor, present: tf.Tensor, on_box: tf.Tensor) -> tf.Tensor:
        return pi_pooling(InstanceScores(scores, present), on_box, targets=tf.ones(()))

    def compute_output_shape(self, scores_shape: Any, present_shape: Any, on_box_shape: Any) -> Any:
        """Drops the axis of instances. Keras passes a shape for each of `call`'s arguments."""
        return (scores_shape[0], scores_shape[-1])


@_serializable
def square_loss(targets: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """Returns each bag's loss, from [bags, labels]. Targets of 1 and 0 pull scores to +1 and -1."""
    return _square_losses(targets, scores).by_bag()


def privileged_loss(
    targets: tf.Tensor, scores: tf.Tensor, slack_scores: tf.Tensor, slack_lambda: float | tf.Tensor
) -> tf.Tensor:
    """Returns each bag's L + lambda (L - F*)^2: equation 10 of the MIML-FCN+ paper.

    L is the square loss, and F* is the sum of the slack stream's scores [bags, labels].
    `slack_lambda` may differ by bag, so as to be 0 for one without privileged data.
    """
    label_losses = _square_losses(targets, scores)
    gap = losses.slack_gap(label_losses, slack_scores, per_label=False)[:, 0]
    return label_losses.by_bag() + slack_lambda * gap**2


def _square_losses(targets: tf.Tensor, scores: tf.Tensor) -> losses.LabelLosses:
    """Returns the square loss of arrays or tensors, with every label known."""
    scores = tf.convert_to_tensor(scores)
    return losses.square_loss(scores, tf.cast(targets, scores.dtype), known=tf.ones_like(scores))
