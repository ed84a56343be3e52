import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.tasks import TASKS
from tf_records.bag import NO_LABELS


def random_truth(name, task, random, rows):
    shape = (rows, task.outputs)
    known = np.ones(shape)
    if name == "amount":
        targets = random.normal(size=shape)
    elif name == "several_labels":
        targets = random.random(shape) < 0.4
        known = random.choice([0, 0.5, 1], shape)
    else:
        targets = np.eye(task.outputs)[random.integers(task.outputs, size=rows)]
        # Pseudo-labels are soft, and need not add up to one.
        targets[::2] = random.random(targets[::2].shape)
    return Truth(targets.astype(np.float32), known.astype(np.float32))


@pytest.mark.parametrize("name", TASKS)
def test_the_numpy_loss_and_gradient_equal_tensorflows(name):
    random = np.random.default_rng(0)
    task = TASKS[name](list("abcd"))
    truth = random_truth(name, task, random, rows=40)
    scores = tf.constant(5 * random.normal(size=truth.targets.shape), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(scores)
        expected = tf.reduce_sum(task.losses(scores, truth.targets, truth.known), axis=1)
    losses, gradient = task.loss_and_gradient(scores.numpy(), truth)
    np.testing.assert_allclose(losses, expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(gradient, tape.gradient(expected, scores), rtol=1e-5, atol=1e-5)


def test_tasks_import_without_the_libraries_that_a_light_install_lacks():
    script = """
import sys
import nested_mil_tf.tasks
sys.exit(sorted({"tensorflow", "keras", "scipy", "sklearn"} & set(sys.modules)) or None)
"""
    subprocess.check_call([sys.executable, "-c", script])


@pytest.mark.parametrize("name", ["one_label", "several_labels", "ordered"])
def test_python_words_labels_as_the_graph_does(name):
    task = TASKS[name](["a", "b", "ç"])
    outputs = {
        "label": np.array([[0, 1, 0], [1, 0, 1], [0, 0, 0], [0, 0, 0]], bool),
        "answered": np.array([True, True, True, False]),
    }
    labels = task.text_outputs(outputs)["label"].tolist()
    assert labels == [b"b", "a|ç".encode(), NO_LABELS.encode(), b""]
    assert labels == task.text_outputs_in_graph(outputs)["label"].numpy().tolist()
