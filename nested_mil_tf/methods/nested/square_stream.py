"""MIML-FCN's loss stream over a photo's squares, each seen by how it differs from the usual."""

from collections.abc import Callable, Iterable

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.encoders.squares import SquareEncoder
from nested_mil_tf.layers.standardiser import Standardiser
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.network import MimlNetwork
from nested_mil_tf.storage.weights import by_name
from nested_mil_tf.tasks import Task

# Added to every variance, so that a direction which barely varies is not blown up into noise.
_LEAST_VARIANCE = 0.03


class Whitener(keras.layers.Layer):
    """Maps ordinary squares to independent features of variance 1."""

    def __init__(self, width: int) -> None:
        super().__init__(autocast=False)
        self.mean = self.add_weight((width,), "zeros", trainable=False, name="mean")
        self.matrix = self.add_weight((width, width), "identity", trainable=False, name="matrix")
        self.built = True

    def adapt(self, batches: Callable[[], Iterable[np.ndarray]]) -> None:
        """From two passes over [squares, width]."""
        standardiser = Standardiser(self.mean.shape[0])
        standardiser.adapt(batches(), same_units=True)
        count, products = 0, np.zeros(self.matrix.shape)
        for batch in batches():
            squares = standardiser(batch).numpy()
            count, products = count + len(squares), products + squares.T @ squares
        variances, axes = np.linalg.eigh(products / count)
        # Turned back onto the features' own axes, since an eigenvector's sign is arbitrary.
        whitening = axes / np.sqrt(variances + _LEAST_VARIANCE) @ axes.T
        self.mean.assign(standardiser.mean)
        self.matrix.assign(standardiser.gain.numpy()[:, None] * whitening)

    def call(self, squares: tf.Tensor) -> tf.Tensor:
        return tf.tensordot(squares - self.mean, self.matrix, 1)


class SquareStream(MimlNetwork):
    # A square is far smaller than most boxes, so many fit one equally well.
    share_of_best_iou = 0.5

    def __init__(self, config: MimlConfig, encoder: SquareEncoder, task: Task) -> None:
        super().__init__(config, encoder, task, encoder.square_width)
        self.encoder, self.whitener = encoder, Whitener(encoder.square_width)

    @property
    def variables(self) -> dict[str, keras.Variable]:
        return super().variables | by_name({"whitener": self.whitener.variables})

    def embed(self, instances: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """[photos, squares, width]."""
        return self.whitener(self.encoder.squares(instances))
