"""Answering from TensorFlow's signatures, whether just traced or loaded from an export."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from nested_mil_tf.inference.interface import Interface
from nested_mil_tf.inference.requests import input_specs
from nested_mil_tf.train_loop.machine import device_line


class Signatures(ABC):
    interface: Interface

    @abstractmethod
    def signature(self, name: str) -> tf.types.experimental.ConcreteFunction:
        """Takes and gives tensors by name."""

    def answer(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = {name: tf.constant(inputs[name]) for name in input_specs(self.interface)}
        return {name: own.numpy() for name, own in self.signature(signature)(**tensors).items()}

    def device_line(self) -> str:
        return device_line()
