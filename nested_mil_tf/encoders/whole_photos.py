"""A photo as one embedding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import keras
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.encoders.photo_encoder import PhotoEncoder


@dataclass(frozen=True, kw_only=True, eq=False)
class WholePhotoEncoder(PhotoEncoder):
    kind = "whole_photos"

    middle_block: int | None
    """The block whose mean follows the backbone's own embedding."""

    @classmethod
    def planned(cls, config: ModelConfig, backbone: Backbone) -> Self:
        size = backbone.image_size
        # To about 8/7 of the size, as in the paper.
        margin = 2 * round(size / 14) if config.crops_photos else 0
        middle = None if config.fine_tune else _middle_block(backbone)
        return cls(config=config, backbone=backbone, scaled_size=size + margin, middle_block=middle)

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
        if self.middle_block is None:
            return self.backbone.run(blocks, pixels, 0, None)
        middle = self.backbone.run(blocks, pixels, 0, self.middle_block + 1)
        last = self.backbone.run(blocks, middle, self.middle_block + 1, None)
        return tf.concat([last, tf.reduce_mean(tf.cast(middle, tf.float32), axis=[1, 2])], axis=-1)


def _middle_block(backbone: Backbone) -> int | None:
    """The last block before the coarsest map.

    A frozen backbone's top is tuned to ImageNet's classes, and the stage below adds what it drops.
    """
    if backbone.embedding != "mean":
        return None
    last_side = backbone.block_shapes[-1][0]
    finer = [at for at, shape in enumerate(backbone.block_shapes) if shape[0] > last_side]
    return finer[-1] if finer else None
