"""The nested network with one more level: bag, view, photo, region."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.encoders.regions import has_area
from nested_mil_tf.encoders.squares import SquareEncoder
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.layers.pooling import masked_max
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.stream import FAR_BELOW
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.square_stream import SquareStream
from nested_mil_tf.storage.weights import by_name
from nested_mil_tf.tasks import Task
from tf_records.records import Configuration


class Marks(keras.layers.Layer):
    """From photos' marks [photos, classes] to logits: the bag's strongest, and each view's."""

    def __init__(self, sub_bags: int, classes: int) -> None:
        super().__init__(autocast=False)
        self.gain = self.add_weight((classes,), "ones", name="gain")
        self.by_view = self.add_weight((sub_bags, classes), "zeros", name="by_view")
        self.built = True

    def call(self, marks: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        present = slots >= 0
        of_views = masked_max(tf.gather(marks, tf.maximum(slots, 0)), present)
        of_bag = masked_max(of_views, tf.reduce_any(present, axis=-1))
        # A view that is missing, or shows no mark, adds nothing.
        return self.gain * of_bag + tf.reduce_sum(self.by_view * tf.nn.relu(of_views), axis=1)

    def compute_output_spec(self, marks: Any, slots: Any) -> keras.KerasTensor:
        return keras.KerasTensor((slots.shape[0], marks.shape[-1]))


class RegionNetwork(NestedNetwork):
    """A photo is embedded as its whole embedding, then each class's mark, which is its highest
    square's score, and then those squares' corners."""

    def __init__(
        self,
        config: NestedConfig,
        encoder: SquareEncoder,
        task: Task,
        sub_bags: Sequence[str],
        devices: Devices,
    ) -> None:
        super().__init__(config, encoder, task, sub_bags, devices)
        of_stream = {"layer_pairs": 0, "loss": "logistic", "unit_length": True, "dropout": 0.0}
        stream_config = config.for_method(MimlConfig, marked_class=config.marked_class, **of_stream)
        self.squares = SquareStream(stream_config, encoder, task)
        self.marks = Marks(len(sub_bags), task.outputs)
        self._corners_from = self.width + task.outputs

    @property
    def variables(self) -> dict[str, keras.Variable]:
        return super().variables | self.squares.variables | by_name({"marks": self.marks.variables})

    @property
    def head_variables(self) -> list[keras.Variable]:
        return [*super().head_variables, *self.marks.trainable_variables]

    def _build(self, configuration: Configuration, start: int, individual: bool) -> keras.Model:
        instances = keras.Input((self._corners_from + 4 * self.task.outputs,))
        slots = keras.Input((self.sub_bag_count, None), dtype="int32")
        whole = super()._build(configuration, start, individual)(
            [instances[:, : self.width], slots]
        )
        marks = self.marks(instances[:, self.width : self._corners_from], slots)
        return keras.Model([instances, slots], marks + self.config.whole_weight * whole)

    def embed(self, instances: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        encoder = self.squares.encoder
        corners = encoder.corners(instances)
        rows = tf.reshape(tf.range(tf.size(corners) // 4), tf.shape(corners)[:2])
        by_photo = tf.where(has_area(corners), rows, -1)
        scores = self.squares.instance_scores(self.squares.embed(instances, slots, {}), by_photo)
        won = tf.reshape(
            tf.gather(corners, scores.winners(), batch_dims=1), [-1, 4 * self.task.outputs]
        )
        marks = scores.maxima() * self.squares.trained_outputs
        return tf.concat([encoder.whole(instances), marks, won], axis=1)

    def overviews(self, embedded: tf.Tensor, extras: Tensors) -> tf.Tensor:
        return embedded[:, : self.width]

    def winners(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> Tensors:
        deciding = self.squares.deciding_outputs
        marks = tf.gather(embedded, self.width + deciding, axis=1)
        own = tf.reshape(slots, [tf.shape(slots)[0], -1])
        photos = tf.maximum(own, 0)
        best = tf.argmax(tf.where(own[..., None] >= 0, tf.gather(marks, photos), FAR_BELOW), axis=1)
        winners = tf.gather(photos, best, batch_dims=1)
        corners = tf.reshape(embedded[:, self._corners_from :], [-1, 4])
        places = winners * self.task.outputs + deciding.astype(np.int32)
        return {"instance": winners, "region": tf.gather(corners, places)}
