"""AdamW on TensorFlow's fused kernel, with a step count for each variable."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

_DECAY_1, _DECAY_2, _EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class VariableGroup:
    variables: Sequence[keras.Variable]
    learning_rate: float
    weight_decay: float = 0.0
    """Of matrices and kernels; biases never decay."""


class Optimiser:
    """A variable without a gradient is left wholly alone: no momentum, no decay, no step counted.

    Keras's optimisers count steps for all variables together, which would misjudge the moments
    of a tower that is seldom present.
    """

    def __init__(self, groups: Sequence[VariableGroup], copies: Sequence[tf.Variable] = ()) -> None:
        """`copies` are one replica's own copies of the groups' variables."""
        self.variables = list(copies) or [v.value for group in groups for v in group.variables]
        self._groups = [group for group in groups for _ in group.variables]
        self._steps = tf.Variable(tf.zeros(len(self.variables)), trainable=False)
        self._moments = [(_zeros_beside(v), _zeros_beside(v)) for v in self.variables]

    def state(self, names: Sequence[str]) -> dict[str, tf.Variable]:
        """Its own variables, after the `names` of those that it trains."""
        moments = {
            f"{name}:moment{order}": moment
            for name, pair in zip(names, self._moments, strict=True)
            for order, moment in enumerate(pair, 1)
        }
        return {"steps": self._steps, **moments}

    def apply(
        self, gradients: Sequence[tf.Tensor | None], rate_factor: tf.Tensor, zero_is_absent: bool
    ) -> None:
        """A graph that masks gives an absent tower zeros, not None: hence `zero_is_absent`."""
        dense = [None if g is None else tf.convert_to_tensor(g) for g in gradients]
        active = [
            tf.cast(tf.reduce_any(g != 0), tf.float32)
            if zero_is_absent and g is not None
            else np.float32(g is not None)
            for g in dense
        ]
        steps = tf.maximum(self._steps.assign_add(active), 1.0)
        powers_1, powers_2 = tf.unstack(_DECAY_1**steps), tf.unstack(_DECAY_2**steps)
        by_device = defaultdict[str, list[tf.Tensor]](list)
        for variable, gradient in zip(self.variables, dense, strict=True):
            by_device[variable.device] += [] if gradient is None else [gradient]
        all_computed = {device: tf.group(own) for device, own in by_device.items()}
        for at, gradient in enumerate(dense):
            if gradient is None:
                continue
            variable, group, (first, second) = (
                self.variables[at],
                self._groups[at],
                self._moments[at],
            )
            rate = rate_factor * (group.learning_rate * active[at])
            # The gradients of its device's other variables may still have to read this one.
            with (
                tf.control_dependencies([all_computed[variable.device]]),
                tf.device(variable.device),
            ):
                if group.weight_decay and variable.shape.rank > 1:
                    variable.assign(variable * (1 - rate * group.weight_decay))
                tf.raw_ops.ResourceApplyAdam(
                    var=variable.handle,
                    m=first.handle,
                    v=second.handle,
                    beta1_power=powers_1[at],
                    beta2_power=powers_2[at],
                    lr=rate,
                    beta1=1 - (1 - _DECAY_1) * active[at],
                    beta2=1 - (1 - _DECAY_2) * active[at],
                    epsilon=_EPSILON,
                    grad=gradient,
                )


def _zeros_beside(variable: tf.Variable) -> tf.Variable:
    with tf.device(variable.device):
        return tf.Variable(tf.zeros(variable.shape, variable.dtype), trainable=False)
