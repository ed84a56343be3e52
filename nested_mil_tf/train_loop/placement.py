"""Where variables live and steps run: on one device, a device a tower, or on replicas."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.layers.devices import Devices, existing_devices
from nested_mil_tf.lazy_imports import tf

if TYPE_CHECKING:
    from nested_mil_tf.train_loop.phase import Phase
    from nested_mil_tf.train_loop.steps import Steps


class Placement:
    """Trains in one process. Given `devices`, it deals the towers and the head out among them.

    It imports TensorFlow only when a Keras network asks for its devices or its steps.
    """

    is_chief = True
    """Whether this process is the one that writes the run's files."""
    workers = 1
    """How many processes train together."""

    def __init__(self, devices: Sequence[str] = ()) -> None:
        self._device_names = devices
        self.encoding_workers = EncodingWorkers(devices or (None,))

    @cached_property
    def devices(self) -> Devices:
        """Returns where a Keras network's towers and head are to live."""
        may_use_gpu = bool(self._device_names or tf.config.list_physical_devices("GPU"))
        return Devices(self._device_names, pads_batches=may_use_gpu)

    def scope(self) -> AbstractContextManager:
        """Returns the context in which to make the variables that will be trained."""
        return nullcontext()

    def steps(self, phase: Phase) -> Steps:
        """Returns what runs the phase's training steps on this placement's devices."""
        from nested_mil_tf.train_loop.steps import Steps

        return Steps(phase)

    def broadcast_from_chief(self, values: np.ndarray) -> np.ndarray:
        """Returns the chief's values on every worker, so that all decide alike.

        Every worker must call it, and it waits for them all. A lone process is its own chief.
        """
        return values


def make_placement(name: str | None, devices: Sequence[str] | None) -> Placement:
    """Returns the placement that --placement and --devices ask for.

    Call it before any other use of TensorFlow: a cluster can't be joined afterwards.
    """
    if name == "replicas":
        from nested_mil_tf.train_loop.replicas import Replicas

        return Replicas(devices)
    if name == "towers":
        return Placement(existing_devices(devices))
    return Placement()
