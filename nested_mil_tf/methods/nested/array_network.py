"""The nested network on frozen features, as arithmetic on its stored weights. It needs no Keras.

It gives the scores that network.py's graphs give, from NumPy arrays or from tensors.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.layers.pooling import attention_mean, by_slot, masked_max, masked_mean
from nested_mil_tf.layers.scaling import Standardising
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.storage.weights import Arrays, checked_weights

# The names under which `NestedNetwork` stores its variables.
_MEAN = "tower/standardiser/mean"
_GAIN = "tower/standardiser/gain"
_GATES = "pooling/attention_pooling/gates"
_RELEVANCE = "pooling/attention_pooling/relevance"
_HIDDEN_KERNEL = "head/hidden/kernel"
_HIDDEN_BIAS = "head/hidden/bias"
_DROPOUT_STATE = "head/seed_generator/seed_generator_state"
_KERNEL = "head/output/kernel"
_BIAS = "head/output/bias"


@dataclass(frozen=True, eq=False)
class ArrayNetwork:
    """A `Network` of one tower without blocks, pooling and a head; also a `LinearProbeNetwork`."""

    runs_on_arrays: ClassVar[bool] = True

    config: NestedConfig
    sub_bag_count: int
    weights: Arrays

    @classmethod
    def stored(
        cls, config: NestedConfig, width: int, outputs: int, sub_bag_count: int, weights: Arrays
    ) -> Self:
        """Returns the network of these weights, and refuses any with other names or shapes."""
        shapes: dict[str, tuple[int, ...]] = {_MEAN: (width,), _GAIN: (width,)}
        if config.pooling == "attention":
            units = config.attention_units
            shapes |= {_GATES: (width, 2 * units), _RELEVANCE: (units,)}
        inputs = width * config.pooled_embeddings(sub_bag_count)
        if hidden := config.head_width:
            shapes |= {_HIDDEN_KERNEL: (inputs, hidden), _HIDDEN_BIAS: (hidden,)}
        if config.dropout:
            shapes[_DROPOUT_STATE] = (2,)  # It is stored, though only training uses it.
        shapes |= {_KERNEL: (hidden or inputs, outputs), _BIAS: (outputs,)}
        return cls(config, sub_bag_count, checked_weights(weights, shapes))

    @classmethod
    def headless(
        cls, config: NestedConfig, sub_bag_count: int, standardising: Standardising
    ) -> Self:
        """Returns a linear probe's network before it is solved, which can pool but not score."""
        return cls(config, sub_bag_count, {_MEAN: standardising.mean, _GAIN: standardising.gain})

    def embed(self, instances: Array, slots: Array, extras: Mapping[str, Array]) -> Array:
        """Returns the frozen encoder's features as they are."""
        return instances

    def scores(self, embedded: Array, slots: Array, extras: Mapping[str, Array]) -> Array:
        """Standardises and pools features [instances, width], and returns [bags, outputs]."""
        xp = namespace_of(embedded)
        weights = self.weights
        inputs = self.head_inputs(embedded, slots)
        if self.config.head_width:
            inputs = xp.maximum(inputs @ weights[_HIDDEN_KERNEL] + weights[_HIDDEN_BIAS], 0.0)
        return inputs @ weights[_KERNEL] + weights[_BIAS]

    def instance_features(self, embedded: Array, extras: Mapping[str, Array]) -> Array:
        """Returns `embedded` itself, which already has one vector for each instance."""
        return embedded

    def winners(
        self, embedded: Array, slots: Array, extras: Mapping[str, Array]
    ) -> Mapping[str, Array]:
        """Returns nothing, since all of a bag's instances share in each score."""
        return {}

    def head_inputs(self, embedded: Array, slots: Array) -> Array:
        """Returns the pooled embeddings that the head takes, [bags, head_input_width]."""
        xp = namespace_of(embedded)
        embeddings = Standardising(self.weights[_MEAN], self.weights[_GAIN])(embedded)
        if self.config.unit_length:
            embeddings = xp.l2_normalize(embeddings) * self._width**0.5
        in_slots = by_slot(embeddings, slots)
        sub_bags = range(self.sub_bag_count)
        values = [in_slots[:, sub_bag] for sub_bag in sub_bags]
        present = [slots[:, sub_bag] >= 0 for sub_bag in sub_bags]
        parts = head_input_parts(
            self.config,
            pool_each_sub_bag=lambda: list(map(self._pool, values, present)),
            pool_whole_bag=lambda: self._pool(
                xp.concat(values, axis=1), xp.concat(present, axis=1)
            ),
        )
        return xp.concat(parts, axis=1)

    def _pool(self, values: Array, present: Array) -> Array:
        """Merges [bags, slots, width] into [bags, width]."""
        if self.config.pooling == "attention":
            return attention_mean(values, present, self.weights[_GATES], self.weights[_RELEVANCE])
        return {"mean": masked_mean, "max": masked_max}[self.config.pooling](values, present)

    @property
    def _width(self) -> int:
        return len(self.weights[_MEAN])

    @property
    def head_input_width(self) -> int:
        return self._width * self.config.pooled_embeddings(self.sub_bag_count)

    def head_directions(self, vectors: np.ndarray) -> np.ndarray:
        """Returns a kernel [head_input_width, vectors] that projects a bag onto each vector.

        The vectors are text embeddings, so a head with this kernel scores how well a bag's photos
        match each text. It reads the whole bag's embedding if the head has that, and else each
        sub-bag's.
        """
        gain = self.weights[_GAIN]
        # A text matches the embedding's first part, the token for the whole photo.
        vectors = np.pad(vectors, [(0, 0), (0, self._width - vectors.shape[1])])
        # Standardising stretched each feature by its gain, which this undoes.
        directions = np.divide(vectors, gain, np.zeros_like(vectors), where=gain > 0).T
        if self.config.pool_over == "sub_bag":
            return np.tile(directions, (self.sub_bag_count, 1))
        return np.pad(directions, [(0, self.head_input_width - self._width), (0, 0)])

    def with_head(self, kernel: np.ndarray, bias: np.ndarray) -> Self:
        """Returns the network with a linear probe's solution as its head."""
        head = {_KERNEL: kernel.astype(np.float32), _BIAS: bias.astype(np.float32)}
        return replace(self, weights={**self.weights, **head})


def head_input_parts(
    config: NestedConfig,
    pool_each_sub_bag: Callable[[], Sequence[Array]],
    pool_whole_bag: Callable[[], Array],
) -> Sequence[Array]:
    """Returns the pooled embeddings [bags, width] that the head takes side by side.

    In the paper they are D_c: one for each sub-bag. `pool_over` may put the whole bag's in their
    place, or in front of them.
    """
    if config.pool_over == "sub_bag":
        return pool_each_sub_bag()
    if config.pool_over == "bag":
        return [pool_whole_bag()]
    return [pool_whole_bag(), *(part * config.sub_bag_weight for part in pool_each_sub_bag())]
