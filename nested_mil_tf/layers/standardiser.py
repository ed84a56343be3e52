"""Centring and scaling features by training statistics, inside the model."""

from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

_SHARE_OF_MEAN_DEVIATION = 0.1


class Standardiser(keras.layers.Layer):
    """Computes (features - mean) * gain over [..., width]. It changes nothing until adapted."""

    def __init__(self, width: int) -> None:
        super().__init__(autocast=False)
        self.mean = self.add_weight((width,), "zeros", trainable=False, name="mean")
        self.gain = self.add_weight((width,), "ones", trainable=False, name="gain")
        self.built = True

    def adapt(self, batches: Iterable[np.ndarray], same_units: bool) -> None:
        """Sets the mean and the gain, 1 / deviation, in one pass over batches [instances, width].

        A feature that does not vary gets a gain of 0. Where features have the `same_units`, as a
        backbone's do, one that barely varies is noise. A tenth of the mean deviation is then added
        to each deviation, so that such a feature is not blown up to the size of the others.
        """
        # Sums are taken about the first instance, lest a large mean swamp a small variance.
        origin = None
        count, total, total_of_squares = 0, 0.0, 0.0
        for batch in batches:
            values = np.asarray(batch, np.float64)
            if origin is None:
                origin = values[0]
            count += len(values)
            total += (values - origin).sum(axis=0)
            total_of_squares += np.square(values - origin).sum(axis=0)
        mean_offset = np.divide(total, count)
        deviation = np.sqrt(np.maximum(total_of_squares / count - np.square(mean_offset), 0))
        if same_units:
            deviation += _SHARE_OF_MEAN_DEVIATION * deviation.mean()
        self.mean.assign(origin + mean_offset)
        self.gain.assign(np.divide(1, deviation, np.zeros_like(deviation), where=deviation > 0))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        dtype = features.dtype
        return (features - tf.cast(self.mean, dtype)) * tf.cast(self.gain, dtype)
