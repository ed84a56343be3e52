"""Finds the GPUs, and imports TensorFlow to do so only on a machine that may have one."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys

from nested_mil_tf.lazy_imports import tf

# What the drivers of NVIDIA, of NVIDIA's Jetson, of AMD and of WSL add to Linux.
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/nvhost-gpu", "/dev/kfd", "/dev/dxg")
# The folder in which Apple's and Intel's devices are installed as plugins.
_PLUGIN_FOLDER = "tensorflow-plugins"


def visible_gpus() -> list[tf.config.PhysicalDevice]:
    """Returns the GPUs that TensorFlow may compute on."""
    if "tensorflow" in sys.modules or _may_have_gpu():
        return tf.config.get_visible_devices("GPU")
    return []


def has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None


def are_gpus_hidden() -> bool:
    """Whether CUDA_VISIBLE_DEVICES hides every GPU."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def _may_have_gpu() -> bool:
    """Whether there is a sign of a GPU that TensorFlow could use."""
    if importlib.util.find_spec(_PLUGIN_FOLDER):
        return True
    has_driver = has_nvidia_driver() or any(map(os.path.exists, _DRIVER_FILES))
    return has_driver and not are_gpus_hidden()
