"""Centring and scaling features, as NumPy arrays or as tensors."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from nested_mil_tf.layers.arrays import Array

_SHARE_OF_MEAN_DEVIATION = 0.1


class Standardising(NamedTuple):
    """Computes (features - mean) * gain over [..., width]."""

    mean: Array
    gain: Array

    @classmethod
    def fitted(cls, batches: Iterable[np.ndarray], same_units: bool) -> Self:
        """Returns the mean and the gain, 1 / deviation, from one pass over [instances, width].

        A feature that does not vary gets a gain of 0. Where features have the `same_units`, as a
        backbone's do, one that barely varies is noise. A tenth of the mean deviation is then added
        to each deviation, so that such a feature is not blown up to the size of the others.
        """
        # Sums are taken about the first instance, lest a large mean swamp a small variance.
        origin = None
        count, total, total_of_squares = 0, 0.0, 0.0
        for batch in batches:
            offsets = np.array(batch, np.float64)
            if origin is None:
                origin = offsets[0].copy()
            offsets -= origin
            count += len(offsets)
            total += offsets.sum(axis=0)
            total_of_squares += np.einsum("iw,iw->w", offsets, offsets)
        mean_offset = np.divide(total, count)
        deviation = np.sqrt(np.maximum(total_of_squares / count - np.square(mean_offset), 0))
        if same_units:
            deviation += _SHARE_OF_MEAN_DEVIATION * deviation.mean()
        gain = np.divide(1, deviation, np.zeros_like(deviation), where=deviation > 0)
        return cls((origin + mean_offset).astype(np.float32), gain.astype(np.float32))

    def __call__(self, features: Array) -> Array:
        return (features - self.mean) * self.gain
