"""Runs an encoder's parts in TensorFlow: on a GPU, in bfloat16, or for regions."""

import logging
from collections.abc import Mapping
from typing import Literal

import numpy as np

from nested_mil_tf.encoders.embedders import Part
from nested_mil_tf.lazy_imports import tf

Padding = Literal["none", "power_of_two", "full_batch"]
"""To what size a short batch is filled up with repeats.

A GPU tunes its kernels anew for every size, so it should see few. And rounding may differ with the
size, so features that are cached all come from full batches.
"""

_log = logging.getLogger(__name__)


class KerasRuntime:
    """Runs parts in batches, which get smaller if the device runs out of memory."""

    def __init__(
        self,
        parts: Mapping[str, Part],
        batch_size: int,
        padding: Padding,
        device: str | None = None,
        uses_xla: bool = False,
    ) -> None:
        """Takes the `device` that the parts' variables are on. None leaves it to TensorFlow."""
        self._batch_size = batch_size
        self._padding = padding
        self._device = device
        self._functions = {}
        extras_spec = {"regions": tf.TensorSpec([None, None, 4])}
        for name, part in parts.items():
            signature = [tf.TensorSpec([None, *part.photo_shape]), extras_spec]
            self._functions[name] = tf.function(
                part.function, input_signature=signature, autograph=False, jit_compile=uses_xla
            )

    def run(self, part: str, pixels: np.ndarray, proposals: np.ndarray) -> np.ndarray:
        """Returns the part's features of all the photos, and halves the batches until they fit."""
        while True:
            size = self._batch_size
            batches = [slice(start, start + size) for start in range(0, len(pixels), size)]
            try:
                return np.concatenate(
                    [self._run_batch(part, pixels[batch], proposals[batch]) for batch in batches]
                )
            except tf.errors.ResourceExhaustedError:
                failed_size = self._padded_size(min(len(pixels), size))
                if failed_size == 1:
                    raise
                self._batch_size = failed_size // 2
                _log.info(
                    "The device ran out of memory, so it now takes %d photos at a time.",
                    self._batch_size,
                )

    def _run_batch(self, part: str, pixels: np.ndarray, proposals: np.ndarray) -> np.ndarray:
        count = len(pixels)
        size = self._padded_size(count)
        if size > count:
            repeated = np.arange(size) % count
            pixels, proposals = pixels[repeated], proposals[repeated]
        with tf.device(self._device):
            features = self._functions[part](pixels, {"regions": proposals}).numpy()
        # A part that takes one strip at a time is never padded, and has no axis of photos.
        return features[:count] if size > count else features

    def _padded_size(self, count: int) -> int:
        if self._padding == "none":
            return count
        if self._padding == "full_batch":
            return self._batch_size
        return min(2 ** (count - 1).bit_length(), self._batch_size)
