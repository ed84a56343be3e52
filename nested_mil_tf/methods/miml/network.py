"""MIML-FCN (section 3.1): the loss stream, which is all that prediction needs."""

from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.encoders.regions import RegionEncoder, has_area, mean_of_regions
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.stream import InstanceScores, MarkNeeded, Stream
from nested_mil_tf.storage.weights import variables_by_name
from nested_mil_tf.tasks import Task

# Under the logistic loss, each of many labels starts as a rare one: about 5%.
_RARE_LABEL_LOGIT = -3.0


class MimlNetwork:
    """A `KerasNetwork` that scores each instance, and gives a bag each label's highest score.

    The paper's instances are a photo's regions, or else plain vectors. Sub-bags mean nothing here.
    """

    runs_on_arrays: ClassVar[bool] = False
    share_of_best_iou = 1.0
    """Where no region overlaps a box well, those with this share of the best IoU match it."""

    def __init__(self, config: MimlConfig, encoder: Encoder, task: Task, width: int = 0) -> None:
        """Makes a stream for instances of `width`, which by default is the encoder's."""
        self.config = config
        self.width = width or encoder.feature_width
        self._region_encoder = encoder if isinstance(encoder, RegionEncoder) else None
        self.blocks: list[keras.Model] = []
        """The network's own copy of the backbone, if that is fine-tuned."""
        if self._region_encoder and config.fine_tune:
            self.blocks = self._region_encoder.copy_blocks()
        self.stream = Stream(config, self.width, task.outputs)
        if config.loss == "logistic" and task.outputs > 2:
            self.stream.biases[-1].assign(np.full(task.outputs, _RARE_LABEL_LOGIT, np.float32))

        classes = np.arange(task.outputs)
        self.deciding_outputs = np.full(2, config.marked_class) if task.is_either_or else classes
        """[classes]: the stream's output that decides each class, which is usually its own.

        With two exclusive classes, such as damaged and intact, an instance can show only the
        `marked_class`, and the other is its absence. So that one output decides both."""
        self.trained_outputs = (self.deciding_outputs == classes).astype(np.float32)
        """[classes]: 1 for the outputs that decide anything, and 0 for the other."""

    @property
    def variables(self) -> dict[str, keras.Variable]:
        """Returns every variable, by the name that it is stored under."""
        blocks = {f"block{index}": block.variables for index, block in enumerate(self.blocks)}
        return variables_by_name({**blocks, "stream": self.stream.variables})

    def embed(self, instances: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns [photos, regions, width] or [vectors, width].

        A frozen encoder's features have that form already. With fine-tuning, `instances` are
        pixels, and go through the network's own backbone. All views share it: `slots` is unused.
        """
        if self._region_encoder and self.blocks:
            return self._region_encoder.features(self.blocks, instances, extras)
        return instances

    def rows_by_bag(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns [bags, instances]: which rows belong to each bag, padded with -1.

        A row is a position in `embedded` once that is flattened to [rows, width]: one vector, or
        one region of one photo. Regions without area are padding too.
        """
        bag_count = tf.shape(slots)[0]
        positions = tf.reshape(slots, [bag_count, -1])
        # The sub-bags' padding is moved to the end and cut off.
        largest_bag = tf.reduce_max(tf.reduce_sum(tf.cast(positions >= 0, tf.int32), axis=1))
        positions = tf.sort(positions, direction="DESCENDING")[:, : tf.maximum(largest_bag, 1)]
        if embedded.shape.rank == 2:  # Vectors, which have no regions.
            return positions

        regions_a_photo = tf.shape(embedded)[1]
        rows = positions[..., None] * regions_a_photo + tf.range(regions_a_photo)
        if "regions" in extras:
            is_real = tf.gather(has_area(extras["regions"]), tf.maximum(positions, 0))
            rows = tf.where(is_real, rows, -1)
        # An empty slot's rows came out negative, and all become -1.
        return tf.reshape(tf.maximum(rows, -1), [bag_count, -1])

    def instance_scores(
        self,
        embedded: tf.Tensor,
        rows_by_bag: tf.Tensor,
        training: bool = False,
        mark_needed: MarkNeeded | None = None,
    ) -> InstanceScores:
        """Runs `Stream.score` on what `embed` gave."""
        features = tf.reshape(embedded, [-1, self.width])
        return self.stream.score(features, rows_by_bag, training, mark_needed)

    def scores(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns F(X) of equation 4: [bags, classes], positive for the labels that a bag has."""
        maxima = self.instance_scores(embedded, self.rows_by_bag(embedded, slots, extras)).maxima()
        return self.class_scores(maxima)

    def class_scores(self, maxima: tf.Tensor) -> tf.Tensor:
        """Returns each class's score from the outputs' maxima, in a functional graph too."""
        # A class that is only the other's absence gets minus the other's score.
        signs = 2 * self.trained_outputs - 1
        return keras.ops.take(maxima, self.deciding_outputs, axis=1) * signs

    def instance_features(self, embedded: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns the mean of each photo's regions, or each vector as it is."""
        return mean_of_regions(embedded, extras)

    def corners(self, embedded: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns the corners of each photo's regions, [photos, regions, 4]."""
        if not self._region_encoder:  # As in `SquareNetwork`, whose feed supplies the corners.
            return extras["regions"]
        shape = tf.shape(embedded)
        return tf.broadcast_to(self._region_encoder.regions(extras), [shape[0], shape[1], 4])

    def winners(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> Tensors:
        """Returns the vector, or the photo and its region, that wins each class's max."""
        rows_by_bag = self.rows_by_bag(embedded, slots, extras)
        by_output = self.instance_scores(embedded, rows_by_bag).winners()
        by_class = tf.gather(by_output, self.deciding_outputs, axis=1)
        rows = tf.maximum(tf.gather(rows_by_bag, by_class, batch_dims=1), 0)
        if not self._region_encoder:
            return {"instance": rows}
        regions_a_photo = tf.shape(embedded)[1]
        corners = tf.reshape(self.corners(embedded, extras), [-1, 4])
        return {"instance": rows // regions_a_photo, "region": tf.gather(corners, rows)}
