"""The fully connected head, and the individual nets' average."""

from typing import Any

import keras
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.backbones.dense_layers import dense_layers
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.tasks import Task


def make_head(
    inputs: int, width: int, classes: int, dropout: float, seed: int, number: int = 0
) -> keras.Sequential:
    """[..., inputs] to logits [..., classes], through one hidden layer if `width` is not 0.

    Heads in one graph each need their own `number`.
    """
    layers: list[keras.Layer] = []
    if width:
        glorot = keras.initializers.GlorotUniform(seed)
        layers.append(keras.layers.Dense(width, "relu", kernel_initializer=glorot, name="hidden"))
    if dropout:
        layers.append(keras.layers.Dropout(dropout, seed=seed))
    # A linear head is convex, so it has no symmetry for random weights to break.
    start = keras.initializers.GlorotUniform(seed + 1) if width else "zeros"
    layers.append(keras.layers.Dense(classes, kernel_initializer=start, name=f"output_{number}"))
    return keras.Sequential([keras.Input((inputs,)), *layers])


def make_classifier(
    config: NestedConfig, backbone: Backbone | None, inputs: int, classes: int, number: int
) -> keras.Sequential:
    """Of single photos: linear, after the backbone's own dense layers if the design has them."""
    linear = make_head(inputs, 0, classes, 0.0, config.seed, number)
    if not (backbone and config.dense_layers):
        return linear
    dense = dense_layers(backbone.dense_weights, backbone.block_shapes[-1][0], config.precision)
    layers: list[keras.Layer] = [keras.Input((inputs,))]
    for at, layer in enumerate(dense):
        layers += [layer, keras.layers.Dropout(config.dropout, seed=config.seed + at)]
    output = keras.layers.Dense(classes, kernel_initializer="zeros", name=f"output_{number}")
    return keras.Sequential([*layers, output])


class EachPresent(keras.layers.Layer):
    """Classifies the present embeddings [..., width], and gives the others zeros."""

    def __init__(self, classifier: keras.Sequential) -> None:
        super().__init__()
        self.classifier = classifier
        self.built = True

    def call(
        self, embeddings: tf.Tensor, present: tf.Tensor, training: bool | None = None
    ) -> tf.Tensor:
        places = tf.where(present)
        logits = self.classifier(tf.gather_nd(embeddings, places), training=training)
        shape = tf.concat([tf.shape(present, tf.int64), [logits.shape[-1]]], axis=0)
        return tf.ensure_shape(
            tf.scatter_nd(places, logits, shape), [*present.shape, logits.shape[-1]]
        )

    def compute_output_spec(
        self, embeddings: Any, present: Any, training: Any = None
    ) -> keras.KerasTensor:
        return keras.KerasTensor((*present.shape, self.classifier.output_shape[-1]))


class AveragedScores(keras.layers.Layer):
    """The scores [bags, outputs] of the mean estimate over the present [bags, slots]."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._averaged = task.averaged

    def call(self, logits: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        return self._averaged(logits, present)

    def compute_output_shape(self, logits_shape: Any, present_shape: Any) -> Any:
        return (logits_shape[0], logits_shape[-1])
