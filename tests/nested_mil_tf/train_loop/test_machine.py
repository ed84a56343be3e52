"""What is said and set for a GPU. None is needed: TensorFlow's reports of one are imitated."""

from types import SimpleNamespace

import pytest
import tensorflow as tf

from nested_mil_tf.keras_settings import default_keras_settings
from nested_mil_tf.train_loop.machine import describe_device


@pytest.mark.parametrize(
    ("driver", "cuda", "visible", "told"),
    [
        (None, True, "0", "of its cores."),
        ("nvidia-smi", False, "0", "built without CUDA."),
        ("nvidia-smi", True, "-1", "CUDA_VISIBLE_DEVICES hides it."),
        ("nvidia-smi", True, "0", "'tensorflow[and-cuda]'."),
    ],
)
def test_the_device_line_says_why_no_gpu_is_used(monkeypatch, driver, cuda, visible, told):
    for finder in ("get_visible_devices", "list_physical_devices"):
        monkeypatch.setattr(tf.config, finder, lambda kind: [])
    monkeypatch.setattr("shutil.which", lambda name: driver)
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: cuda)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert describe_device().endswith(told)


def test_the_device_line_names_the_gpu_only_if_it_computes(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [SimpleNamespace(name="G")])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {})
    assert describe_device() == describe_device(["CPU:0", "gpu:0"]) == "Computing on the GPU, G."
    assert describe_device(["CPU:0"]).startswith("Computing on the CPU")
    assert describe_device(in_int8=True).startswith("Computing on the CPU")


def test_tf32_is_off_within_a_command_and_put_back():
    is_on = tf.config.experimental.tensor_float_32_execution_enabled
    with default_keras_settings():
        assert not is_on()
    assert is_on()


def test_tensorflows_error_for_memory_gets_a_remedy():
    with pytest.raises(MemoryError, match="lower --batch_size"), default_keras_settings():
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")


@pytest.mark.slow  # TensorFlow waits ten seconds for memory to come free.
def test_running_out_of_memory_has_a_remedy():
    with pytest.raises(MemoryError, match="lower --batch_size"), default_keras_settings():
        tf.fill([2**20, 2**20, 2**18], 1.0)
