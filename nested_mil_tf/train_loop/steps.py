"""The training step, traced once for each graph of a phase."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nested_mil_tf.storage.weights import Weights
from nested_mil_tf.train_loop.checkpoint import Stateful
from nested_mil_tf.train_loop.feeds import Batch, on_host
from nested_mil_tf.train_loop.optimiser import Optimiser
from nested_mil_tf.train_loop.phase import MASKING_GRAPH, Phase
from tf_records.pipeline.batch_plans import BatchPlan


class _Copies:
    """The replicas' equal states: one is saved, and all are restored."""

    def __init__(self, copies: Sequence[Weights]) -> None:
        self._copies = copies

    def state(self) -> dict[str, np.ndarray]:
        return self._copies[0].state()

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for copy in self._copies:
            copy.restore(state)


class Steps:
    def __init__(self, phase: Phase) -> None:
        self._phase = phase
        self.variables = [variable.value for group in phase.groups for variable in group.variables]
        self.traces: dict[Hashable, tf.types.experimental.ConcreteFunction] = {}
        self._names: list[str] = []
        self._optimisers = self._make_optimisers()

    def _make_optimisers(self) -> list[Optimiser]:
        return [Optimiser(self._phase.groups)]

    def restart(self, phase: Phase, names: Sequence[str]) -> Stateful:
        """Keeps the traces for the same phase on other bags. Returns the optimiser's state."""
        self._phase = phase
        state = _Copies([Weights(optimiser.state(names)) for optimiser in self._optimisers])
        if self.traces:
            state.restore({name: np.zeros_like(array) for name, array in state.state().items()})
        return state

    def inputs(self, layouts: Sequence[BatchPlan]) -> Iterator[Any]:
        """What `run` takes, for each layout."""
        return self._phase.feed(layouts)

    def run(self, inputs: Any, graph: Hashable, rate_factor: float) -> tf.Tensor:
        """Starts one step, and returns its sums for `read`, which waits for the devices."""
        tensors = on_host([np.float32(rate_factor), *tf.nest.flatten(inputs)])
        if graph not in self.traces:

            def step(factor: tf.Tensor, *flat: tf.Tensor) -> tf.Tensor:
                return self._step(tf.nest.pack_sequence_as(inputs, flat), graph, factor)

            specs = [tf.TensorSpec([None, *t.shape[1:]][: t.shape.rank], t.dtype) for t in tensors]
            self.traces[graph] = tf.function(step, autograph=False).get_concrete_function(*specs)
        return self.traces[graph](*tensors)

    def read(self, sums: tf.Tensor) -> dict[str, float]:
        """The loss's named values, summed over a step's bags."""
        return dict(zip(self._names, sums.numpy().tolist(), strict=True))

    def _step(self, inputs: Any, graph: Hashable, rate_factor: tf.Tensor) -> tf.Tensor:
        sums, gradients = self._differentiate(inputs, graph, 1.0, self.variables)
        self._optimisers[0].apply(gradients, rate_factor, zero_is_absent=graph is MASKING_GRAPH)
        return sums

    def _differentiate(
        self, batch: Batch, graph: Hashable, weight: tf.Tensor, variables: Sequence[tf.Variable]
    ) -> tuple[tf.Tensor, list[tf.Tensor | None]]:
        values = self._phase.loss(batch, graph)
        self._names = list(values)
        sums = {name: weight * tf.reduce_sum(value) for name, value in values.items()}
        # Over the full batch size, so that the bags of a short batch weigh no more. Unlike a tape,
        # tf.gradients keeps each op's device, and stops at the lowest unlocked layer.
        gradients = tf.gradients(sums["loss"] / self._phase.batch_size, variables)
        return tf.stack(list(sums.values())), gradients
