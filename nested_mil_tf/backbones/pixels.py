"""The range of pixels that a backbone was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Channels = float | Sequence[float]
"""One number for all of red, green and blue, or one each."""


@dataclass(frozen=True)
class Pixels:
    """A backbone takes `pixel * scale + offset`, where a pixel runs from 0 to 255."""

    scale: tuple[float, ...]
    offset: tuple[float, ...]

    @classmethod
    def scaled(cls, scale: Channels, offset: Channels) -> "Pixels":
        return cls(tuple(_each(scale).tolist()), tuple(_each(offset).tolist()))

    @classmethod
    def standardised(cls, mean: Channels, deviation: Channels, rescale: float) -> "Pixels":
        """As `(pixel * rescale - mean) / deviation`."""
        scale, offset = rescale / _each(deviation), -_each(mean) / _each(deviation)
        return cls.scaled(scale.tolist(), offset.tolist())

    def is_close_to(self, other: "Pixels") -> bool:
        return np.allclose([self.scale, self.offset], [other.scale, other.offset])


def _each(channels: Channels) -> np.ndarray:
    return np.broadcast_to(np.asarray(channels, float), 3)


# The first two differ only in their last bits, which stored fingerprints depend on.
IMAGENET = Pixels.standardised((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), rescale=1)
TIMM_IMAGENET = Pixels.standardised((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), rescale=1 / 255)
MINUS_ONE_TO_ONE = Pixels.scaled(1 / 127.5, -1)
VGG_CENTRED = Pixels.scaled(1, (-123.68, -116.779, -103.939))
