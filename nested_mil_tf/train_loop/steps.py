"""The training step, traced once for each graph of a phase: in one copy, or on replicas."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nested_mil_tf.storage.weights import Weights
from nested_mil_tf.train_loop.checkpoint import Stateful
from nested_mil_tf.train_loop.feeds import Batch, on_host, spec_of_any_length
from nested_mil_tf.train_loop.optimiser import Optimiser
from nested_mil_tf.train_loop.phase import MASKING_GRAPH, Phase
from tf_records.pipeline.batch_plans import BatchPlan


class _OptimiserStates:
    """The equal states of each replica's optimiser: one is saved, and all are restored."""

    def __init__(self, copies: Sequence[Weights]) -> None:
        self._copies = copies

    def state(self) -> dict[str, np.ndarray]:
        return self._copies[0].state()

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for copy in self._copies:
            copy.restore(state)


class Steps:
    """Runs a phase's steps: the loss, its gradients and the update, in one static graph."""

    def __init__(self, phase: Phase) -> None:
        self._phase = phase
        self.variables = [variable.value for variable in phase.variables]
        self.traces: dict[Hashable, tf.types.experimental.ConcreteFunction] = {}
        """The traced step, by the key that `Phase.graph_of` gives."""
        self._sum_names: list[str] = []
        """The name of each of a step's sums, such as "loss". Tracing a step fills it in."""
        self._optimisers = self._make_optimisers()

    def _make_optimisers(self) -> list[Optimiser]:
        """Returns one optimiser for each copy of the variables in this process."""
        return [Optimiser(self._phase.groups)]

    def restart(self, phase: Phase, names: Sequence[str]) -> Stateful:
        """Gets ready to run `phase` with a fresh optimiser, keeping any traces of an earlier fold.

        Returns the optimiser's state, named after the variables' `names`, for a checkpoint.
        """
        self._phase = phase
        states = _OptimiserStates(
            [Weights(optimiser.state(names)) for optimiser in self._optimisers]
        )
        if self.traces:  # Otherwise no step has run, and the state is still all zeros.
            states.restore({name: np.zeros_like(array) for name, array in states.state().items()})
        return states

    def inputs(self, plans: Sequence[BatchPlan]) -> Iterator[Any]:
        """Yields what `run` takes, for each plan."""
        return self._phase.feed(plans)

    def run(self, inputs: Any, graph: Hashable, rate_factor: float) -> tf.Tensor:
        """Starts one step, and returns its sums for `read`, without waiting for the devices.

        The sums are the loss's named values, each added up over the batch. `graph` is the key from
        `Phase.graph_of`, and the step is traced when a key is first seen.
        """
        tensors = on_host([np.float32(rate_factor), *tf.nest.flatten(inputs)])
        if graph not in self.traces:

            def step(factor: tf.Tensor, *flat_inputs: tf.Tensor) -> tf.Tensor:
                return self._step(tf.nest.pack_sequence_as(inputs, flat_inputs), graph, factor)

            specs = [spec_of_any_length(tensor) for tensor in tensors]
            self.traces[graph] = tf.function(step, autograph=False).get_concrete_function(*specs)
        return self.traces[graph](*tensors)

    def read(self, sums: tf.Tensor) -> dict[str, float]:
        """Waits for a step, and returns the loss's named values, summed over its bags."""
        return dict(zip(self._sum_names, sums.numpy().tolist(), strict=True))

    def _step(self, inputs: Any, graph: Hashable, rate_factor: tf.Tensor) -> tf.Tensor:
        """Builds the graph of one step, and returns its sums."""
        sums, gradients = self._differentiate(inputs, graph, 1.0, self.variables)
        self._optimisers[0].apply(gradients, rate_factor, zero_is_absent=graph is MASKING_GRAPH)
        return sums

    def _differentiate(
        self, batch: Batch, graph: Hashable, weight: tf.Tensor, variables: Sequence[tf.Variable]
    ) -> tuple[tf.Tensor, list[tf.Tensor | None]]:
        """Returns the loss's values summed over the batch, and the gradients, times `weight`."""
        values = self._phase.loss(batch, graph)
        self._sum_names = list(values)
        sums = {name: weight * tf.reduce_sum(value) for name, value in values.items()}
        # Divided by the full batch size, so that the bags of a short batch weigh no more.
        mean_loss = sums["loss"] / self._phase.batch_size
        # Unlike a tape, tf.gradients keeps ops' devices, and stops at the lowest unlocked layer.
        gradients = tf.gradients(mean_loss, variables)
        return tf.stack(list(sums.values())), gradients


class _Share(NamedTuple):
    """One replica's part of a batch."""

    batch: Batch
    weight: Any
    """1, or 0 for a replica that only repeats another's bag."""


class ReplicaSteps(Steps):
    """Data parallelism: every replica takes a share of the same batch through the same graph.

    All workers plan the same epoch from the same seed, so they never run different graphs.
    """

    def __init__(
        self, phase: Phase, strategy: tf.distribute.Strategy, local_replicas: Sequence[int]
    ) -> None:
        """Takes in `local_replicas` the numbers of the replicas that this process runs."""
        self._strategy = strategy
        self._local_replicas = local_replicas
        super().__init__(phase)

    def _make_optimisers(self) -> list[Optimiser]:
        """Returns an optimiser for each local replica, over its own copies of the variables."""
        by_variable = map(self._strategy.experimental_local_results, self.variables)
        by_replica = zip(*by_variable, strict=True)
        return [Optimiser(self._phase.groups, copies) for copies in by_replica]

    def inputs(self, plans: Sequence[BatchPlan]) -> Iterator[list[_Share]]:
        """Yields, for each plan, the share of each local replica. Bags are dealt out in turn.

        A replica left without bags repeats one at weight zero, for it must still take part.
        """
        replica_count = self._strategy.num_replicas_in_sync
        share_plans = []
        for plan in plans:
            for replica in self._local_replicas:
                first_bag = replica % len(plan.bags)
                share_plans.append(plan.of_bags(slice(first_bag, None, replica_count)))
        batches = self._phase.feed(share_plans)
        for plan in plans:
            yield [
                _Share(next(batches), weight=np.float32(replica < len(plan.bags)))
                for replica in self._local_replicas
            ]

    def _step(self, inputs: Any, graph: Hashable, rate_factor: tf.Tensor) -> tf.Tensor:
        """Builds the graph in which each replica differentiates its share, and all update alike."""
        strategy = self._strategy

        def on_replica(position: int, batch: Batch, weight: tf.Tensor) -> tf.Tensor:
            optimiser = self._optimisers[position]
            sums, gradients = self._differentiate(batch, graph, weight, optimiser.variables)
            # Only dense tensors are summed over replicas, so the Nones are put back afterwards.
            by_index = {
                index: tf.convert_to_tensor(gradient)
                for index, gradient in enumerate(gradients)
                if gradient is not None
            }
            # A lone replica's all_reduce refuses tensors that name no device.
            if strategy.num_replicas_in_sync > 1:
                context = tf.distribute.get_replica_context()
                sums, by_index = context.all_reduce(tf.distribute.ReduceOp.SUM, (sums, by_index))
            summed = [by_index.get(index) for index in range(len(gradients))]
            # The masking graph gives an absent view's tower zeros, which must not count as a step.
            optimiser.apply(summed, rate_factor, zero_is_absent=graph is MASKING_GRAPH)
            return sums

        # The strategy asks for each local replica's arguments in turn.
        in_turn = iter([(position, *share) for position, share in enumerate(inputs)])
        arguments = strategy.experimental_distribute_values_from_function(lambda _: next(in_turn))
        unconverted = tf.autograph.experimental.do_not_convert(on_replica)
        # Every replica has the same sums by now, so the first one's are returned.
        return strategy.experimental_local_results(strategy.run(unconverted, arguments))[0]
