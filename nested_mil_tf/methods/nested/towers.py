"""A tower: the network that embeds the photos of a sub-bag."""

from typing import Any

import keras
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.layers.standardiser import Standardiser
from tf_records.pipeline.plan_stage import HOST


class Tower(keras.layers.Layer):
    """Without a backbone it has no blocks, and its instances are embeddings already."""

    def __init__(
        self,
        backbone: Backbone | None,
        precision: str,
        width: int,
        unit_length: bool,
        device: str | None = None,
        devices: Devices | None = None,
    ) -> None:
        super().__init__(autocast=False)
        self.backbone = backbone
        self.blocks = backbone.copy_blocks(precision) if backbone else []
        self.standardiser = Standardiser(width)
        self.width = width
        self.device = device
        self._padded_count = (devices or Devices()).padded_count
        self.unit_length = unit_length
        self.built = True

    def advance(
        self, instances: tf.Tensor, start: int = 0, stop: int | None = None, pooled: bool = True
    ) -> tf.Tensor:
        """Runs blocks `start` to `stop`. Pixels enter block 0, and embeddings leave the last."""
        if not self.backbone:
            return instances
        count = tf.shape(instances)[0]
        padding = [[0, self._padded_count(count) - count], *[[0, 0]] * (instances.shape.rank - 1)]
        with tf.device(self.device):
            return self.backbone.run(self.blocks, tf.pad(instances, padding), start, stop, pooled)[
                :count
            ]

    def own(self, instances: tf.Tensor, named: tf.Tensor) -> tf.Tensor:
        """Picked on the host, so that a device is sent no other tower's instances."""
        with tf.device(self.device and HOST):
            return tf.gather(instances, named)

    def call(self, instances: tf.Tensor, slots: tf.Tensor, start: int) -> tf.Tensor:
        """The embedding in each of `slots`, zeros in empty ones: [*slots.shape, width].

        An instance goes through the blocks once, and only if a slot names it.
        """
        if start < len(self.blocks):
            filled = slots >= 0
            named, positions = tf.unique(slots[filled])
            instances = self.advance(self.own(instances, named), start)
            slots = tf.tensor_scatter_nd_update(slots, tf.where(filled), positions)
        with tf.device(self.device):
            embeddings = self.standardiser(instances)
            if self.unit_length:
                embeddings = tf.math.l2_normalize(embeddings, axis=-1) * self.width**0.5
            return tf.gather(tf.pad(embeddings, [[1, 0], [0, 0]]), tf.maximum(slots, -1) + 1)

    def compute_output_spec(self, instances: Any, slots: Any, start: int) -> keras.KerasTensor:
        return keras.KerasTensor((*slots.shape, self.width))
