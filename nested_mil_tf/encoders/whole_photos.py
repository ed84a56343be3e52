"""Encodes a photo as one embedding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.encoders.embedders import WHOLE_PHOTO_PART, Part, PhotoBatch
from nested_mil_tf.encoders.photo_encoder import PhotoEncoder
from nested_mil_tf.lazy_imports import tf

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True, kw_only=True, eq=False)
class WholePhotoEncoder(PhotoEncoder):
    """Gives the backbone's embedding, followed by the mean of any `middle_block`'s map."""

    kind = "whole_photos"

    middle_block: int | None
    """An earlier block whose features are added, or None. `_choose_middle_block` says why."""

    @classmethod
    def planned(cls, config: ModelConfig, backbone: Backbone) -> Self:
        """Plans the encoder of a new member."""
        scaled_size = backbone.image_size
        if config.crops_photos:
            # Random crops need a margin: the photo is about 8/7 of the crop, as in the paper.
            scaled_size += 2 * round(backbone.image_size / 14)
        middle_block = None if config.fine_tune else _choose_middle_block(backbone)
        return cls(
            config=config, backbone=backbone, scaled_size=scaled_size, middle_block=middle_block
        )

    @property
    def feature_width(self) -> int:
        if self.middle_block is None:
            return self.backbone.width
        return self.backbone.width + self.backbone.block_shapes[self.middle_block][-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.feature_width,)

    def features(
        self, blocks: Sequence[keras.Model], pixels: tf.Tensor, extras: Tensors
    ) -> tf.Tensor:
        """Returns [photos, feature_width]. Whole photos need no `extras`."""
        return self._with_last_map(blocks, pixels)["features"]

    def _with_last_map(
        self, blocks: Sequence[keras.Model], pixels: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Returns the features, and the last block's output before it is pooled."""
        middle_means = []
        output = pixels
        for position in range(self.backbone.depth):
            output = self.backbone.run_block(blocks, position, output)
            if position == self.middle_block:
                middle_means.append(tf.reduce_mean(tf.cast(output, tf.float32), axis=[1, 2]))
        features = tf.concat([self.backbone.pool(output), *middle_means], axis=-1)
        return {"features": features, "last_map": tf.cast(output, tf.float32)}

    def parts(self) -> dict[str, Part]:
        """Returns the part of a frozen backbone, which can also give its last map."""
        return {
            name: part._replace(with_last_map=partial(self._with_last_map, self.blocks))
            for name, part in super().parts().items()
        }

    def last_maps(self, photos: PhotoBatch) -> np.ndarray:
        """Returns the frozen backbone's last maps [photos, ...], in which HiResCAM finds regions.

        There must be a photo.
        """
        pixels = photos.cropped(self.backbone.image_size, self.scaled_size)
        if self._suits_litert and self._litert_runtime:
            return self._litert_runtime.output("last_map", WHOLE_PHOTO_PART, pixels)
        return self._with_last_map(self.blocks, tf.constant(pixels))["last_map"].numpy()


def _choose_middle_block(backbone: Backbone) -> int | None:
    """Returns the last block whose map is finer than the final one, or None.

    Only a backbone whose embedding is the mean of its final map gets one. A frozen backbone's last
    stage is tuned to ImageNet's classes, and the stage before it keeps details that the last drops.
    """
    if backbone.embedding != "mean":
        return None
    sides = [shape[0] for shape in backbone.block_shapes]
    finer_blocks = [block for block, side in enumerate(sides) if side > sides[-1]]
    return finer_blocks[-1] if finer_blocks else None
