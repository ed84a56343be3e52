"""Data parallelism: every replica takes a share of the same batch through the same graph."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nested_mil_tf.train_loop.feeds import Batch
from nested_mil_tf.train_loop.optimiser import Optimiser
from nested_mil_tf.train_loop.phase import MASKING_GRAPH, Phase
from nested_mil_tf.train_loop.steps import Steps
from tf_records.pipeline.batch_plans import BatchPlan


class ReplicaSteps(Steps):
    """All workers plan the same epoch from the same seed, so they never run different graphs."""

    def __init__(
        self, phase: Phase, strategy: tf.distribute.Strategy, replicas: Sequence[int]
    ) -> None:
        """`replicas` are the numbers of this process's own."""
        self._strategy, self._replicas = strategy, replicas
        super().__init__(phase)

    def _make_optimisers(self) -> list[Optimiser]:
        copies = zip(*map(self._strategy.experimental_local_results, self.variables), strict=True)
        return [Optimiser(self._phase.groups, own) for own in copies]

    def inputs(self, layouts: Sequence[BatchPlan]) -> Iterator[list[tuple[Batch, np.float32]]]:
        """A replica left without bags repeats one at weight zero, for it must still take part."""
        count = self._strategy.num_replicas_in_sync
        shares = [
            layout.of_bags(slice(replica % len(layout.bags), None, count))
            for layout in layouts
            for replica in self._replicas
        ]
        batches = self._phase.feed(shares)
        for layout in layouts:
            yield [(next(batches), np.float32(at < len(layout.bags))) for at in self._replicas]

    def _step(self, inputs: Any, graph: Hashable, rate_factor: tf.Tensor) -> tf.Tensor:
        strategy = self._strategy

        def on_replica(position: int, batch: Batch, weight: tf.Tensor) -> tf.Tensor:
            optimiser = self._optimisers[position]
            sums, gradients = self._differentiate(batch, graph, weight, optimiser.variables)
            dense = {at: tf.convert_to_tensor(g) for at, g in enumerate(gradients) if g is not None}
            # A lone replica's all_reduce refuses tensors that name no device.
            if strategy.num_replicas_in_sync > 1:
                context = tf.distribute.get_replica_context()
                sums, dense = context.all_reduce(tf.distribute.ReduceOp.SUM, (sums, dense))
            summed = [dense.get(at) for at in range(len(gradients))]
            optimiser.apply(summed, rate_factor, zero_is_absent=graph is MASKING_GRAPH)
            return sums

        own = iter([(position, *share) for position, share in enumerate(inputs)])
        arguments = strategy.experimental_distribute_values_from_function(lambda _: next(own))
        no_autograph = tf.autograph.experimental.do_not_convert(on_replica)
        return strategy.experimental_local_results(strategy.run(no_autograph, arguments))[0]
