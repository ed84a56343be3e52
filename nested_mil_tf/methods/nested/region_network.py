"""The nested network with one more level: bag, view, photo, region.

A photo's regions are the squares of a grid. A MIML-FCN stream scores each square for each class,
and a photo's "mark" for a class is its highest square's score. A bag's logits are those of its
marks, plus a share of what the plain nested network makes of its whole photos.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.encoders.regions import has_area
from nested_mil_tf.encoders.squares import SquareEncoder
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.layers.pooling import FAR_BELOW, masked_max
from nested_mil_tf.layers.standardiser import Standardiser
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.network import MimlNetwork
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.storage.weights import variables_by_name
from nested_mil_tf.tasks import Task
from tf_records.records import Configuration

# Added to every variance, so that a direction which barely varies is not blown up into noise.
_LEAST_VARIANCE = 0.03


class Whitener(keras.layers.Layer):
    """ZCA whitening: maps ordinary squares to uncorrelated features of variance 1.

    An unusual square then stands out by its length.
    """

    def __init__(self, width: int) -> None:
        super().__init__(autocast=False)
        self.mean = self.add_weight((width,), "zeros", trainable=False, name="mean")
        self.matrix = self.add_weight((width, width), "identity", trainable=False, name="matrix")
        self.built = True

    def adapt(self, read_batches: Callable[[], Iterable[np.ndarray]]) -> None:
        """Sets the mean and the matrix, from two passes over batches of [squares, width]."""
        standardiser = Standardiser(self.mean.shape[0])
        standardiser.adapt(read_batches(), same_units=True)
        count = 0
        products = np.zeros(self.matrix.shape)
        for batch in read_batches():
            squares = standardiser(batch).numpy()
            count += len(squares)
            products += squares.T @ squares
        variances, axes = np.linalg.eigh(products / count)
        # Turned back onto the features' own axes, since an eigenvector's sign is arbitrary.
        whitening = (axes / np.sqrt(variances + _LEAST_VARIANCE)) @ axes.T
        self.mean.assign(standardiser.mean)
        self.matrix.assign(standardiser.gain.numpy()[:, None] * whitening)

    def call(self, squares: tf.Tensor) -> tf.Tensor:
        return tf.tensordot(squares - self.mean, self.matrix, 1)


class SquareNetwork(MimlNetwork):
    """MIML-FCN over a photo's squares, which are whitened first, so that unusual ones stand out."""

    # A square is far smaller than most boxes, so many fit one equally well.
    share_of_best_iou = 0.5

    def __init__(self, config: MimlConfig, encoder: SquareEncoder, task: Task) -> None:
        super().__init__(config, encoder, task, encoder.square_width)
        self.encoder = encoder
        self.whitener = Whitener(encoder.square_width)

    @property
    def variables(self) -> dict[str, keras.Variable]:
        """Returns the stream's variables and the whitener's, by their stored names."""
        return super().variables | variables_by_name({"whitener": self.whitener.variables})

    def embed(self, instances: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns the whitened squares, [photos, squares, width], of what the encoder gave."""
        return self.whitener(self.encoder.squares(instances))


class Marks(keras.layers.Layer):
    """Turns photos' marks [photos, classes] into logits [bags, classes].

    A logit is `gain` times the bag's strongest mark, plus each view's strongest, if that is
    positive, times the view's weight in `by_view`.
    """

    def __init__(self, sub_bags: int, classes: int) -> None:
        super().__init__(autocast=False)
        self.gain = self.add_weight((classes,), "ones", name="gain")
        self.by_view = self.add_weight((sub_bags, classes), "zeros", name="by_view")
        self.built = True

    def call(self, marks: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        present = slots >= 0
        view_marks = masked_max(tf.gather(marks, tf.maximum(slots, 0)), present)
        bag_marks = masked_max(view_marks, tf.reduce_any(present, axis=-1))
        # A view that is missing, or shows no mark, adds nothing.
        return self.gain * bag_marks + tf.reduce_sum(self.by_view * tf.nn.relu(view_marks), axis=1)

    def compute_output_spec(self, marks: Any, slots: Any) -> keras.KerasTensor:
        """Tells Keras the shape that `call` gives, [bags, classes]."""
        return keras.KerasTensor((slots.shape[0], marks.shape[-1]))


class RegionNetwork(NestedNetwork):
    """The nested network on a frozen backbone, with a stream over squares beside it.

    `embed` gives each photo one row of three parts: its whole embedding [width], its marks
    [classes], and the corners of the squares that gave those marks [classes * 4].
    """

    def __init__(
        self,
        config: NestedConfig,
        encoder: SquareEncoder,
        task: Task,
        sub_bags: Sequence[str],
        devices: Devices,
    ) -> None:
        """Makes the nested network's weights, a linear stream over squares, and `Marks`."""
        super().__init__(config, encoder, task, sub_bags, devices)
        stream_config = config.for_method(
            MimlConfig,
            marked_class=config.marked_class,
            layer_pairs=0,
            loss="logistic",
            unit_length=True,
            dropout=0.0,
        )
        self.squares = SquareNetwork(stream_config, encoder, task)
        self.marks = Marks(len(sub_bags), task.outputs)
        self._marks_start = self.width
        self._corners_start = self.width + task.outputs

    @property
    def variables(self) -> dict[str, keras.Variable]:
        """Returns the nested network's variables, with those of the squares and of `Marks`."""
        return (
            super().variables
            | self.squares.variables
            | variables_by_name({"marks": self.marks.variables})
        )

    @property
    def head_variables(self) -> list[keras.Variable]:
        """Returns what the head's phase trains: the head, the pooling, and `Marks`."""
        return [*super().head_variables, *self.marks.trainable_variables]

    def _build_graph(
        self, configuration: Configuration, start: int, individual: bool
    ) -> keras.Model:
        """Builds a model on the rows of `embed`, which adds the marks' and the photos' logits."""
        rows = keras.Input((self._corners_start + 4 * self.task.outputs,))
        slots = keras.Input((self.sub_bag_count, None), dtype="int32")
        whole_photo_graph = super()._build_graph(configuration, start, individual)
        whole_photo_logits = whole_photo_graph([rows[:, : self._marks_start], slots])
        mark_logits = self.marks(rows[:, self._marks_start : self._corners_start], slots)
        logits = mark_logits + self.config.whole_weight * whole_photo_logits
        return keras.Model([rows, slots], logits)

    def embed(self, instances: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns a row for each photo: its whole embedding, its marks, and their squares' corners.

        To find the marks, the stream scores each photo as a bag of its own squares.
        """
        encoder = self.squares.encoder
        corners = encoder.corners(instances)  # [photos, squares, 4]
        square_numbers = tf.reshape(tf.range(tf.size(corners) // 4), tf.shape(corners)[:2])
        squares_by_photo = tf.where(has_area(corners), square_numbers, -1)
        whitened = self.squares.embed(instances, slots, {})
        scores = self.squares.instance_scores(whitened, squares_by_photo)
        winning_corners = tf.gather(corners, scores.winners(), batch_dims=1)
        winning_corners = tf.reshape(winning_corners, [-1, 4 * self.task.outputs])
        # Of two exclusive classes, the one that no square can show gets a mark of 0.
        marks = scores.maxima() * self.squares.trained_outputs
        return tf.concat([encoder.whole(instances), marks, winning_corners], axis=1)

    def instance_features(self, embedded: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns the whole photo's embedding, which is the first part of each row."""
        return embedded[:, : self._marks_start]

    def winners(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> Tensors:
        """Returns the photo with each bag's strongest mark for each class, and that square."""
        deciding_outputs = self.squares.deciding_outputs
        marks = tf.gather(embedded, self._marks_start + deciding_outputs, axis=1)
        bag_slots = tf.reshape(slots, [tf.shape(slots)[0], -1])
        photos = tf.maximum(bag_slots, 0)
        marks_by_slot = tf.where(bag_slots[..., None] >= 0, tf.gather(marks, photos), FAR_BELOW)
        winning_photos = tf.gather(photos, tf.argmax(marks_by_slot, axis=1), batch_dims=1)
        corners = tf.reshape(embedded[:, self._corners_start :], [-1, 4])  # [photos * classes, 4]
        corner_rows = winning_photos * self.task.outputs + deciding_outputs.astype(np.int32)
        return {"instance": winning_photos, "region": tf.gather(corners, corner_rows)}
