"""What training and prediction may ask of any method's network.

In every method here, `slots` is [bags, sub_bags, slots] int32: a position among the instances, or
negative for an empty slot. `extras` holds what else the batch has, such as region proposals.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

import numpy as np

from nested_mil_tf.layers.arrays import Array
from nested_mil_tf.storage.weights import Arrays

if TYPE_CHECKING:
    import keras


class Network(Protocol):
    """The trained part of a member, from what its encoder gives to a bag's scores."""

    runs_on_arrays: ClassVar[bool]
    """Whether it takes NumPy arrays as well as tensors, and then needs no TensorFlow."""

    def embed(self, instances: Array, slots: Array, extras: Mapping[str, Array]) -> Array:
        """Returns each instance's embedding, [instances, ..., width].

        This is the costly part. It is apart from `scores` so that a bag can be scored again, with
        some instances hidden, by changing only `slots`.
        """

    def scores(self, embedded: Array, slots: Array, extras: Mapping[str, Array]) -> Array:
        """Returns [bags, outputs] from what `embed` gave, for any mix of configurations."""

    def instance_features(self, embedded: Array, extras: Mapping[str, Array]) -> Array:
        """Returns one vector for each whole photo or vector: [instances, width] float32."""

    def winners(
        self, embedded: Array, slots: Array, extras: Mapping[str, Array]
    ) -> Mapping[str, Array]:
        """Returns the instance that decides each output, or {} if no single one does.

        "instance" is its position, [bags, outputs]. If it is a photo with regions, "region" is
        the deciding region's corners, [bags, outputs, 4].
        """


class KerasNetwork(Network, Protocol):
    """A network whose weights are Keras variables, which gradient steps can train."""

    @property
    def variables(self) -> Mapping[str, keras.Variable]:
        """Returns every variable, by the name that it is stored under."""


class LinearProbeNetwork(Network, Protocol):
    """A network on arrays whose head is linear, so that a solver can fit it."""

    @property
    def weights(self) -> Arrays:
        """Returns every weight, by the name that it is stored under."""

    def head_inputs(self, embedded: Array, slots: Array) -> Array:
        """Returns the pooled embeddings that the head takes, [bags, head_input_width]."""

    @property
    def head_input_width(self) -> int: ...

    def head_directions(self, vectors: np.ndarray) -> np.ndarray:
        """Returns a kernel [head_input_width, vectors] that projects a bag onto each vector.

        `vectors` [vectors, any width] lie in the backbone's own space, as text embeddings do.
        """

    def with_head(self, kernel: np.ndarray, bias: np.ndarray) -> Self:
        """Returns the network with this head: [head_input_width, outputs] and [outputs]."""
