"""What training and prediction may ask of any method's network.

In every method here, `slots` is [bags, sub_bags, slots] int32: a position among the instances, or
negative for an empty slot. `extras` holds what else the batch has, such as region proposals.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors


class Network(Protocol):
    """The trained part of a member, from what its encoder gives to a bag's scores."""

    @property
    def variables(self) -> Mapping[str, keras.Variable]:
        """Returns every variable, by the name that it is stored under."""

    def embed(self, instances: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns each instance's embedding, [instances, ..., width].

        This is the costly part. It is apart from `scores` so that a bag can be scored again, with
        some instances hidden, by changing only `slots`.
        """

    def scores(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns [bags, outputs] from what `embed` gave, for any mix of configurations."""

    def instance_features(self, embedded: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns one vector for each whole photo or vector: [instances, width] float32."""

    def winners(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> Tensors:
        """Returns the instance that decides each output, or {} if no single one does.

        "instance" is its position, [bags, outputs]. If it is a photo with regions, "region" is
        the deciding region's corners, [bags, outputs, 4].
        """


class LinearProbeNetwork(Network, Protocol):
    """A network whose head is a linear probe, which a solver can fit on arrays and put back."""

    def standardise(self, features: Sequence[np.ndarray]) -> None:
        """Takes the embeddings' mean and deviation from these batches of [instances, width]."""

    def head_inputs(self, embedded: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """Returns the pooled embeddings that the head takes, [bags, head_input_width]."""

    @property
    def head_input_width(self) -> int: ...

    def head_directions(self, vectors: np.ndarray) -> np.ndarray:
        """Returns a kernel [head_input_width, vectors] that projects a bag onto each vector.

        `vectors` [vectors, any width] lie in the backbone's own space, as text embeddings do.
        """

    def set_head(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        """Gives the head these weights: [head_input_width, outputs] and [outputs]."""
