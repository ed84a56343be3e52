"""What training and serving may ask of any method's network."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors


class Network(Protocol):
    @property
    def variables(self) -> Mapping[str, keras.Variable]:
        """By the names that they are stored under."""

    def embed(self, instances: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """The costly part, which no hiding of an instance changes: [instances, ..., width]."""

    def scores(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """[bags, outputs], for bags of any mix of configurations."""

    def overviews(self, embedded: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """[instances, width] float32: what each looks like as a whole."""

    def winners(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> Tensors:
        """If one instance decides each output: its position as "instance" [bags, outputs], and
        any "region" in it, [bags, outputs, 4]."""


class LinearHeaded(Network, Protocol):
    """The network of a design that `is_solved`."""

    def standardise(self, features: Sequence[np.ndarray]) -> None:
        """Takes its statistics from these batches of [instances, width]."""

    def head_inputs(self, embedded: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """[bags, inputs]."""

    @property
    def head_input_width(self) -> int: ...

    def head_directions(self, vectors: np.ndarray) -> np.ndarray:
        """[head inputs, vectors]: how far a bag lies along each of these embeddings."""

    def set_head(self, kernel: np.ndarray, bias: np.ndarray) -> None: ...
