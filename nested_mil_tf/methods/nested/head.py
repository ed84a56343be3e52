"""The fully connected head, and the individual nets' average."""

from typing import Any

import keras
import tensorflow as tf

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


class AveragedScores(keras.layers.Layer):
    """The scores [bags, outputs] of the mean estimate over the present [bags, slots]."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._averaged = task.averaged

    def call(self, logits: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        return self._averaged(logits, present)

    def compute_output_shape(self, logits_shape: Any, present_shape: Any) -> Any:
        return (logits_shape[0], logits_shape[-1])
