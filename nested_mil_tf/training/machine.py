"""What this machine can do."""

import os
import shutil
import time
from functools import cache
from pathlib import Path

import joblib
import tensorflow as tf

from nested_mil_tf.design import Precision

_SIDE = 1024
_SECONDS, _LEAST_REPEATS = 0.3, 5


def device_line() -> str:
    """Names what computes, and says why if that is not the GPU that the machine seems to have."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(gpus[0])
        return f"Computing on the GPU, {details.get('device_name', gpus[0].name)}."
    on_cpu = f"Computing on the CPU, with {joblib.cpu_count()} of its cores."
    if not shutil.which("nvidia-smi"):
        return on_cpu
    if not tf.test.is_built_with_cuda():
        why = "this TensorFlow was built without CUDA"
    elif tf.config.list_physical_devices("GPU"):
        why = "this program has hidden it from TensorFlow"
    elif os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        why = "CUDA_VISIBLE_DEVICES hides it"
    else:
        why = "TensorFlow can't load CUDA. Run: pip install 'tensorflow[and-cuda]'"
    return f"{on_cpu} No GPU is used, as {why}."


def best_precision() -> Precision:
    """bfloat16 where the hardware computes in it; elsewhere it is emulated, and slower."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
        native = all(d.get("compute_capability", (0,))[0] >= 8 for d in details)
    else:
        cpu = Path("/proc/cpuinfo")
        native = cpu.exists() and bool({"avx512_bf16", "amx_bf16"} & set(cpu.read_text().split()))
    return "bfloat16" if native else "float32"


@cache
def matmul_gigaflops(precision: Precision) -> float:
    """The best of several large products, so that a passing load does not count."""
    matrix = tf.ones([_SIDE, _SIDE], precision)
    seconds: list[float] = []
    while len(seconds) < _LEAST_REPEATS or sum(seconds) < _SECONDS:
        started = time.perf_counter()
        tf.matmul(matrix, matrix)[0, 0].numpy()
        seconds.append(time.perf_counter() - started)
    return 2 * _SIDE**3 / min(seconds) / 1e9
