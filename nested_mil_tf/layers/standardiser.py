"""Centring and scaling features by training statistics, inside the model."""

from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf


class Standardiser(keras.layers.Layer):
    """Changes nothing until it is adapted."""

    def __init__(self, width: int) -> None:
        super().__init__(autocast=False)
        self.mean = self.add_weight((width,), "zeros", trainable=False, name="mean")
        self.gain = self.add_weight((width,), "ones", trainable=False, name="gain")
        self.built = True

    def adapt(self, batches: Iterable[np.ndarray], same_units: bool) -> None:
        """Learns from batches of [instances, width].

        A backbone's features have the `same_units`, so one that barely varies is noise and is
        not blown up to the size of the others.
        """
        count, total, squares, origin = 0, 0.0, 0.0, None
        for batch in batches:
            values = np.asarray(batch, np.float64)
            origin = values[0] if origin is None else origin
            count += len(values)
            total += (values - origin).sum(axis=0)
            squares += np.square(values - origin).sum(axis=0)
        deviation = np.sqrt(np.maximum(squares / count - np.square(total / count), 0))
        if same_units:
            deviation += 0.1 * deviation.mean()
        self.mean.assign(origin + np.divide(total, count))
        self.gain.assign(np.divide(1, deviation, np.zeros_like(deviation), where=deviation > 0))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        dtype = features.dtype
        return (features - tf.cast(self.mean, dtype)) * tf.cast(self.gain, dtype)
