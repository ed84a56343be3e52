"""Where variables live, and how gradients are taken and applied: single, towers or replicas."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.layers.devices import Devices, existing_devices
from nested_mil_tf.train_loop.phase import Phase
from nested_mil_tf.train_loop.replicas import ReplicaSteps
from nested_mil_tf.train_loop.steps import Steps
from tf_records.errors import InputError


class Placement:
    """One process. Given devices, it is the paper's layout."""

    is_chief = True
    workers = 1

    def __init__(self, devices: Sequence[str] = ()) -> None:
        self.devices = Devices(devices, bool(devices or tf.config.list_physical_devices("GPU")))
        self.encoding_workers = EncodingWorkers(devices or (None,))

    def scope(self) -> AbstractContextManager:
        """To make a trained network's variables in."""
        return nullcontext()

    def steps(self, phase: Phase) -> Steps:
        return Steps(phase)

    def agreed(self, values: np.ndarray) -> np.ndarray:
        """The chief's values on every worker, so that all decide alike. It is also a barrier."""
        return values


class Replicas(Placement):
    def __init__(self, devices: Sequence[str] | None) -> None:
        super().__init__()
        cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        worker = 0
        if os.environ.get("TF_CONFIG"):
            if devices:
                raise InputError(
                    "--devices can't be used under TF_CONFIG: each worker uses its GPUs."
                )
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy(cluster)
            jobs = cluster.cluster_spec().as_dict()
            worker = cluster.task_id + (cluster.task_type == "worker") * len(jobs.get("chief", ()))
        else:
            self._strategy = tf.distribute.MirroredStrategy(existing_devices(devices))
        local = len(self._strategy.extended.worker_devices)
        self._replicas = range(worker * local, (worker + 1) * local)
        self.is_chief = worker == 0
        self.workers = self._strategy.num_replicas_in_sync // local
        own_devices = self._strategy.extended.worker_devices
        self.encoding_workers = EncodingWorkers(own_devices, worker, self.workers, self._summed)

    def scope(self) -> AbstractContextManager:
        return self._strategy.scope()

    def steps(self, phase: Phase) -> Steps:
        return ReplicaSteps(phase, self._strategy, self._replicas)

    def agreed(self, values: np.ndarray) -> np.ndarray:
        if self.workers == 1 or not values.size:
            return values
        return self._summed(values if self.is_chief else np.zeros_like(values))

    def _summed(self, values: np.ndarray) -> np.ndarray:
        """Over the workers, each of whose first replica speaks for it."""
        parts = self._strategy.experimental_distribute_values_from_function(
            lambda at: tf.constant(
                values
                if at.replica_id_in_sync_group == self._replicas[0]
                else np.zeros_like(values)
            )
        )
        return self._strategy.reduce(tf.distribute.ReduceOp.SUM, parts, axis=None).numpy()


def make_placement(name: str | None, devices: Sequence[str] | None) -> Placement:
    """Must come before any other use of TensorFlow: a cluster can't be joined afterwards."""
    if name == "replicas":
        return Replicas(devices)
    return Placement(existing_devices(devices) if name == "towers" else ())
