"""What this machine can do."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import joblib
import tensorflow as tf

from nested_mil_tf.config import Precision


def device_line(devices: Sequence[str] | None = None, in_int8: bool = False) -> str:
    """Names what computes, and says why if that is not the GPU that the machine seems to have.

    `devices` are those that the user chose. A backbone `in_int8` computes only on the CPU.
    """
    on_cpu = f"Computing on the CPU, with {joblib.cpu_count()} of its cores."
    if gpus := tf.config.get_visible_devices("GPU"):
        if devices and not any("GPU" in device.upper() for device in devices):
            return f"{on_cpu} No GPU is used, as --devices names none."
        if in_int8:
            return (
                f"{on_cpu} This run began without a GPU, in int8, so its backbone stays on the "
                "CPU. Train into a new --run folder to have the GPU compute it."
            )
        details = tf.config.experimental.get_device_details(gpus[0])
        return f"Computing on the GPU, {details.get('device_name', gpus[0].name)}."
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
        native = _processor_has("avx512_bf16", "amx_bf16")
    return "bfloat16" if native else "float32"


def has_quick_int8() -> bool:
    """Without these instructions, int8 is hardly faster than float32."""
    return not tf.config.get_visible_devices("GPU") and _processor_has("avx512_vnni", "avx_vnni")


def _processor_has(*any_of: str) -> bool:
    described = Path("/proc/cpuinfo")
    return described.exists() and not set(described.read_text().split()).isdisjoint(any_of)
