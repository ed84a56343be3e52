import keras
import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.train_loop.optimiser import Optimiser, VariableGroup
from tests.nested_mil_tf.builders import normal


def adamw(value, gradients, rate, decay):
    first = second = 0
    for step, gradient in enumerate(gradients, 1):
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        move = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        value = value - rate * (move + decay * value)
    return value


def test_steps_equal_adamw_and_biases_do_not_decay():
    starts = [normal(3, 2), normal(2), normal(2, 2)]
    variables = [keras.Variable(start) for start in starts]
    optimiser = Optimiser(
        [VariableGroup(variables[:2], 0.2, weight_decay=0.3), VariableGroup(variables[2:], 0.02)]
    )
    gradients = [normal(6, *start.shape, seed=1) for start in starts]
    for step in zip(*gradients, strict=True):
        optimiser.apply(step, tf.constant(0.5), zero_is_absent=False)
    for index, (rate, decay) in enumerate([(0.1, 0.3), (0.1, 0), (0.01, 0)]):
        expected = adamw(starts[index], gradients[index], rate, decay)
        np.testing.assert_allclose(variables[index].numpy(), expected, atol=1e-4)


@pytest.mark.parametrize("absent", [None, np.zeros((3, 2), np.float32)], ids=["none", "zeros"])
def test_steps_without_a_gradient_never_happened(absent):
    variable, gradients = keras.Variable(normal(3, 2)), normal(2, 3, 2, seed=1)
    optimiser = Optimiser([VariableGroup([variable], 0.1, weight_decay=0.3)])
    for gradient in (absent, gradients[0], absent, absent, gradients[1], absent):
        optimiser.apply([gradient], tf.constant(1.0), zero_is_absent=absent is not None)
    expected = adamw(normal(3, 2), gradients, 0.1, 0.3)
    np.testing.assert_allclose(variable.numpy(), expected, atol=1e-4)
