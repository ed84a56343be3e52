"""AdamW on TensorFlow's fused kernel, with a step count for each variable."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

_BETA_1 = 0.9
_BETA_2 = 0.999
_EPSILON = 1e-8


@dataclass(frozen=True)
class VariableGroup:
    """Variables that learn at one rate."""

    variables: Sequence[keras.Variable]
    learning_rate: float
    weight_decay: float = 0.0
    """It applies to matrices and kernels; biases never decay."""


class _Moments(NamedTuple):
    """Adam's running means of one variable's gradient, and of its square."""

    first: tf.Variable
    second: tf.Variable


class Optimiser:
    """AdamW that leaves a variable without a gradient wholly alone: no momentum, decay or count.

    Keras's optimisers count steps for all variables together, which would misjudge the moments
    of a tower that is seldom present.
    """

    def __init__(self, groups: Sequence[VariableGroup], copies: Sequence[tf.Variable] = ()) -> None:
        """Trains the groups' variables, or else `copies`: one replica's copies of them."""
        originals = [variable.value for group in groups for variable in group.variables]
        self.variables = list(copies) or originals
        self._group_of_variable = [group for group in groups for _ in group.variables]
        self._step_counts = tf.Variable(tf.zeros(len(self.variables)), trainable=False)
        self._moments = [
            _Moments(_zeros_beside(variable), _zeros_beside(variable))
            for variable in self.variables
        ]

    def state(self, names: Sequence[str]) -> dict[str, tf.Variable]:
        """Returns the step counts and the moments, named after the trained variables' `names`."""
        state = {"steps": self._step_counts}
        for name, moments in zip(names, self._moments, strict=True):
            state[f"{name}:moment1"] = moments.first
            state[f"{name}:moment2"] = moments.second
        return state

    def apply(
        self, gradients: Sequence[tf.Tensor | None], rate_factor: tf.Tensor, zero_is_absent: bool
    ) -> None:
        """Adds one step of AdamW to the graph that is being traced.

        A variable whose gradient is None gets no ops. But whether a gradient is all zeros is known
        only when the graph runs. So each variable has an "activity", 1 or 0, which is multiplied
        into its update: at 0 its rate is 0 and its betas are 1, so that neither it, its moments
        nor its step count change.

        Args:
            gradients: one for each of `self.variables`, or None to leave it alone.
            rate_factor: what the groups' learning rates are multiplied by.
            zero_is_absent: whether a gradient of all zeros counts as None. The graph that holds
                every tower gives zeros to the tower of a view that the batch lacks.
        """
        # The gradient of a gather is sparse, and the fused kernel takes only dense ones.
        gradients = [
            None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients
        ]
        activities = [_activity(gradient, zero_is_absent) for gradient in gradients]
        # Adam divides by 1 - beta**count, which would be 0 for a variable that has had no step.
        step_counts = tf.maximum(self._step_counts.assign_add(activities), 1.0)
        beta_1_powers = tf.unstack(_BETA_1**step_counts)
        beta_2_powers = tf.unstack(_BETA_2**step_counts)
        gradients_done = self._gradients_done(gradients)
        for index, (variable, gradient) in enumerate(zip(self.variables, gradients, strict=True)):
            if gradient is None:
                continue
            group = self._group_of_variable[index]
            rate = rate_factor * (group.learning_rate * activities[index])
            # The update is in place, and other variables' gradients may need the old value. So it
            # waits until all the gradients on its device are computed.
            with (
                tf.control_dependencies([gradients_done[variable.device]]),
                tf.device(variable.device),
            ):
                if group.weight_decay and variable.shape.rank > 1:
                    variable.assign(variable * (1 - rate * group.weight_decay))
                tf.raw_ops.ResourceApplyAdam(
                    var=variable.handle,
                    m=self._moments[index].first.handle,
                    v=self._moments[index].second.handle,
                    beta1_power=beta_1_powers[index],
                    beta2_power=beta_2_powers[index],
                    lr=rate,
                    beta1=1 - (1 - _BETA_1) * activities[index],
                    beta2=1 - (1 - _BETA_2) * activities[index],
                    epsilon=_EPSILON,
                    grad=gradient,
                )

    def _gradients_done(self, gradients: Sequence[tf.Tensor | None]) -> dict[str, tf.Operation]:
        """Returns, for each device, an op that ends when its variables' gradients are computed."""
        by_device = defaultdict(list)
        for variable, gradient in zip(self.variables, gradients, strict=True):
            if gradient is not None:
                by_device[variable.device].append(gradient)
        return {device: tf.group(on_device) for device, on_device in by_device.items()}


def _activity(gradient: tf.Tensor | None, zero_is_absent: bool) -> tf.Tensor | np.float32:
    """Returns 1.0 if the gradient's variable takes part in this step, and otherwise 0.0."""
    if gradient is None:
        return np.float32(0)
    if zero_is_absent:
        return tf.cast(tf.reduce_any(gradient != 0), tf.float32)
    return np.float32(1)


def _zeros_beside(variable: tf.Variable) -> tf.Variable:
    """Returns a new variable of zeros, with this one's shape and on its device."""
    with tf.device(variable.device):
        return tf.Variable(tf.zeros(variable.shape, variable.dtype), trainable=False)
