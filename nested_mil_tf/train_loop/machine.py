"""What this machine can do. Without a GPU, asking imports no TensorFlow."""

from __future__ import annotations

import os
import platform
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import ai_edge_litert
import joblib

from nested_mil_tf.config import Precision
from nested_mil_tf.encoders.cache_limit import LITERT_FOLDER
from nested_mil_tf.layers.gpus import are_gpus_hidden, has_nvidia_driver, visible_gpus
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.storage import cache_folder
from tf_records import storage
from tf_records.errors import InputError

BFLOAT16_SPEEDUP = 2.0
"""How many times as fast as in float32 a backbone runs, on a processor that has bfloat16."""

# NVIDIA's Ampere is the first to compute in bfloat16.
_BFLOAT16_COMPUTE_CAPABILITY = 8
# Of a backbone's work in float32: the first layer, attention, norms and sums.
_SHARE_LEFT_IN_FLOAT32 = 0.1


def describe_device(devices: Sequence[str] | None = None, in_int8: bool = False) -> str:
    """Names what computes, and says why if that is not the GPU that the machine seems to have.

    `devices` are those that the user chose. A backbone `in_int8` computes only on the CPU.
    """
    on_cpu = f"Computing on the CPU, with {joblib.cpu_count()} of its cores."
    gpus = visible_gpus()
    if not gpus:
        return f"{on_cpu} No GPU is used, as {_why_no_gpu()}." if has_nvidia_driver() else on_cpu
    if devices and not any("GPU" in device.upper() for device in devices):
        return f"{on_cpu} No GPU is used, as --devices names none."
    if in_int8:
        return (
            f"{on_cpu} This run is in int8, so its backbone stays on the CPU. To have the GPU "
            "compute it, train into a new --run folder without --precision=int8."
        )
    details = tf.config.experimental.get_device_details(gpus[0])
    return f"Computing on the GPU, {details.get('device_name', gpus[0].name)}."


def _why_no_gpu() -> str:
    """Returns the reason why TensorFlow sees no GPU on a machine that has NVIDIA's driver."""
    if are_gpus_hidden():
        return "CUDA_VISIBLE_DEVICES hides it"
    if not tf.test.is_built_with_cuda():
        return "this TensorFlow was built without CUDA"
    if tf.config.list_physical_devices("GPU"):
        return "this program has hidden it from TensorFlow"
    return "TensorFlow can't load CUDA. Run: pip install 'tensorflow[and-cuda]'"


def best_precision() -> Precision:
    """Returns bfloat16 where the hardware computes in it; elsewhere it is emulated, and slower."""
    if gpus := visible_gpus():
        is_native = all(_gpu_has_bfloat16(gpu) for gpu in gpus)
    else:
        is_native = _processor_has_any("avx512_bf16", "amx_bf16")
    return "bfloat16" if is_native else "float32"


def int8_speedup() -> float:
    """Returns about how many times as fast as in float32 this CPU runs a backbone in int8.

    It is timed once and kept in the cache, so that later commands choose by the same figure.
    """
    machine = (platform.node(), platform.machine(), ai_edge_litert.__version__)
    name = f"int8_speedup-{zlib.crc32(ascii(machine).encode()):08x}.json"
    path = os.path.join(cache_folder(), LITERT_FOLDER, name)
    with suppress(InputError, OSError, KeyError, TypeError, ValueError):
        return float(storage.read_json(path)["speedup"])
    # LiteRT's schema is slow to import.
    from nested_mil_tf.litert.speed import product_speedup

    speedup = 1 / (_SHARE_LEFT_IN_FLOAT32 + (1 - _SHARE_LEFT_IN_FLOAT32) / product_speedup())
    with suppress(InputError, OSError):
        storage.write_json(path, {"speedup": speedup})
    return speedup


def _gpu_has_bfloat16(gpu: tf.config.PhysicalDevice) -> bool:
    """Whether this GPU computes in bfloat16. One that names no compute capability does not."""
    major_version, *_ = tf.config.experimental.get_device_details(gpu).get(
        "compute_capability", (0,)
    )
    return major_version >= _BFLOAT16_COMPUTE_CAPABILITY


def _processor_has_any(*instruction_sets: str) -> bool:
    """Whether Linux lists one of these among the processor's flags. Elsewhere it is False."""
    cpu_info = Path("/proc/cpuinfo")
    if not cpu_info.exists():
        return False
    return not set(cpu_info.read_text().split()).isdisjoint(instruction_sets)
