"""Data parallelism: the placement that trains copies of a network on several devices."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.layers.devices import existing_devices
from nested_mil_tf.train_loop.phase import Phase
from nested_mil_tf.train_loop.placement import Placement
from nested_mil_tf.train_loop.steps import ReplicaSteps, Steps
from tf_records.errors import InputError


class Replicas(Placement):
    """Data parallelism: each device has a copy of the network, and takes a share of each batch.

    The devices are those of this machine, or those of every worker that TF_CONFIG names.
    """

    def __init__(self, devices: Sequence[str] | None) -> None:
        """Joins the cluster that TF_CONFIG names, or else uses `devices` of this machine."""
        super().__init__()
        cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        if os.environ.get("TF_CONFIG"):
            if devices:
                raise InputError(
                    "--devices can't be used under TF_CONFIG: each worker uses its GPUs."
                )
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy(cluster)
            worker = _worker_number(cluster)
        else:
            self._strategy = _mirrored_strategy(tuple(existing_devices(devices)))
            worker = 0
        local_devices = self._strategy.extended.worker_devices
        per_worker = len(local_devices)
        self._local_replicas = range(worker * per_worker, (worker + 1) * per_worker)
        self.is_chief = worker == 0
        self.workers = self._strategy.num_replicas_in_sync // per_worker
        self.encoding_workers = EncodingWorkers(
            local_devices, worker, self.workers, self._sum_over_workers
        )

    def scope(self) -> AbstractContextManager:
        """Returns the context in which a new variable gets a copy on every replica."""
        return self._strategy.scope()

    def steps(self, phase: Phase) -> Steps:
        return ReplicaSteps(phase, self._strategy, self._local_replicas)

    def broadcast_from_chief(self, values: np.ndarray) -> np.ndarray:
        """Sends the chief's values to all workers, as a sum to which the others add zeros."""
        if self.workers == 1 or not values.size:
            return values
        return self._sum_over_workers(values if self.is_chief else np.zeros_like(values))

    def _sum_over_workers(self, values: np.ndarray) -> np.ndarray:
        """Adds up every worker's `values`. A worker's first replica brings them, the rest zeros."""

        def contribution(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
            is_first = context.replica_id_in_sync_group == self._local_replicas[0]
            return tf.constant(values if is_first else np.zeros_like(values))

        contributions = self._strategy.experimental_distribute_values_from_function(contribution)
        return self._strategy.reduce(tf.distribute.ReduceOp.SUM, contributions, axis=None).numpy()


@cache
def _mirrored_strategy(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    """Returns this process's one strategy for these devices.

    Each new strategy numbers its collective ops from the same start, and TensorFlow refuses a
    number that it has seen with another shape. A second training with a new one would abort.
    """
    return tf.distribute.MirroredStrategy(list(devices))


def _worker_number(cluster: tf.distribute.cluster_resolver.ClusterResolver) -> int:
    """Returns this process's number in the cluster, in which any chief comes before the workers."""
    if cluster.task_type != "worker":
        return cluster.task_id
    chiefs = cluster.cluster_spec().as_dict().get("chief", ())
    return len(chiefs) + cluster.task_id
