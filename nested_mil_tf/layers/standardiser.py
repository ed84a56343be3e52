"""Centring and scaling features by training statistics, as a Keras layer."""

from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.layers.scaling import Standardising


class Standardiser(keras.layers.Layer):
    """Holds a `Standardising` of [..., width] in variables. It changes nothing until adapted."""

    def __init__(self, width: int) -> None:
        super().__init__(autocast=False)
        self.mean = self.add_weight((width,), "zeros", trainable=False, name="mean")
        self.gain = self.add_weight((width,), "ones", trainable=False, name="gain")
        self.built = True

    def adapt(self, batches: Iterable[np.ndarray], same_units: bool) -> None:
        """Sets the mean and the gain to those that `Standardising.fitted` finds."""
        self.set_weights(Standardising.fitted(batches, same_units))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        dtype = features.dtype
        return Standardising(tf.cast(self.mean, dtype), tf.cast(self.gain, dtype))(features)
