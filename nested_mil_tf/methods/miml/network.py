"""MIML-FCN: the loss stream, which is all that prediction needs."""

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.encoders.regions import RegionEncoder, has_area, mean_of_regions
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.stream import InstanceScores, Needed, Stream
from nested_mil_tf.storage.weights import by_name
from nested_mil_tf.tasks import Task

_RARE_LABEL_LOGIT = -3.0


class MimlNetwork:
    """Its instances are a photo's regions, or vectors."""

    share_of_best_iou = 1.0
    """Where no region fits a box, those with this much of the best IoU stand in."""

    def __init__(self, config: MimlConfig, encoder: Encoder, task: Task, width: int = 0) -> None:
        self.config = config
        self.width = width or encoder.feature_width
        self._regions = encoder if isinstance(encoder, RegionEncoder) else None
        self.blocks = self._regions.copy_blocks() if self._regions and config.fine_tune else []
        classes = np.arange(task.outputs)
        self.stream = Stream(config, self.width, len(classes))
        if config.loss == "logistic" and len(classes) > 2:
            self.stream.biases[-1].assign(np.full(len(classes), _RARE_LABEL_LOGIT, np.float32))
        # Classic MIL: no instance shows that a bag is negative, so one output decides both classes.
        self.deciding_outputs = np.full(2, config.marked_class) if task.is_either_or else classes
        self.trained_outputs = (self.deciding_outputs == classes).astype(np.float32)

    @property
    def variables(self) -> dict[str, keras.Variable]:
        blocks = {f"block{at}": block.variables for at, block in enumerate(self.blocks)}
        return by_name({**blocks, "stream": self.stream.variables})

    def embed(self, instances: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """[photos, regions, width] for photos; vectors stay [vectors, width]."""
        if self._regions and self.blocks:
            return self._regions.features(self.blocks, instances, extras)
        return instances

    def rows_by_bag(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Each bag's rows of the flattened features, [bags, instances]; -1 is padding."""
        own = tf.reshape(slots, [tf.shape(slots)[0], -1])
        # Sub-bags mean nothing here, so their padding is moved to the end and cut off.
        most = tf.reduce_max(tf.reduce_sum(tf.cast(own >= 0, tf.int32), axis=1))
        own = tf.sort(own, direction="DESCENDING")[:, : tf.maximum(most, 1)]
        if embedded.shape.rank == 2:
            return own
        count = tf.shape(embedded)[1]
        rows = own[..., None] * count + tf.range(count)
        if "regions" in extras:
            rows = tf.where(tf.gather(has_area(extras["regions"]), tf.maximum(own, 0)), rows, -1)
        return tf.reshape(tf.maximum(rows, -1), [tf.shape(slots)[0], -1])

    def instance_scores(
        self,
        embedded: tf.Tensor,
        rows_by_bag: tf.Tensor,
        training: bool = False,
        needed: Needed | None = None,
    ) -> InstanceScores:
        features = tf.reshape(embedded, [-1, self.width])
        return self.stream.score(features, rows_by_bag, training, needed)

    def scores(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """[bags, classes], positive for the labels that a bag has."""
        maxima = self.instance_scores(embedded, self.rows_by_bag(embedded, slots, extras)).maxima()
        return tf.gather(maxima, self.deciding_outputs, axis=1) * (2 * self.trained_outputs - 1)

    def overviews(self, embedded: tf.Tensor, extras: Tensors) -> tf.Tensor:
        return mean_of_regions(embedded, extras)

    def corners(self, embedded: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """[photos, regions, 4]."""
        if not self._regions:
            return extras["regions"]
        return tf.broadcast_to(
            self._regions.regions(extras), [*tf.unstack(tf.shape(embedded))[:2], 4]
        )

    def winners(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> Tensors:
        rows_by_bag = self.rows_by_bag(embedded, slots, extras)
        by_output = self.instance_scores(embedded, rows_by_bag).winners()
        positions = tf.gather(by_output, self.deciding_outputs, axis=1)
        rows = tf.maximum(tf.gather(rows_by_bag, positions, batch_dims=1), 0)
        if not self._regions:
            return {"instance": rows}
        corners = tf.reshape(self.corners(embedded, extras), [-1, 4])
        return {"instance": rows // tf.shape(embedded)[1], "region": tf.gather(corners, rows)}
