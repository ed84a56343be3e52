"""The paper's layout: which device each tower, and the head, lives on."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import keras
import tensorflow as tf

from tf_records.errors import InputError

Result = TypeVar("Result")
_SIZE_STEP = 16


@dataclass(frozen=True)
class Devices:
    """With no names, nothing is placed."""

    names: Sequence[str] = ()
    few_shapes: bool = False
    """Pad towers' batches to a few sizes: a GPU tunes its convolutions anew for every shape."""

    def padded_count(self, count: tf.Tensor) -> tf.Tensor:
        """Never 0: some kernels fail on the empty batch that a mask gives an absent tower."""
        step = _SIZE_STEP if self.few_shapes else 1
        return tf.maximum(-(-count // step), 1) * step

    @property
    def head(self) -> str | None:
        return self.names[-1] if self.names else None

    def tower(self, position: int, towers: int) -> str | None:
        """The head has a device to itself only if that leaves one for each tower."""
        return self.names[position % min(towers, len(self.names))] if self.names else None


def together(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Runs jobs for different devices at once. A call of a graph lets other threads run."""
    if len(jobs) < 2:
        return [job() for job in jobs]
    with ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(lambda job: job(), jobs))


def existing_devices(asked: Sequence[str] | None) -> list[str]:
    """`asked` in full, or else every GPU, or else every CPU device.

    Soft placement would turn a device that does not exist into the CPU without a word.
    """
    present = {_short(device.name): device.name for device in tf.config.list_logical_devices()}
    if not asked:
        return [name for short, name in present.items() if "GPU" in short] or list(present.values())
    for name in asked:
        if _short(name) not in present:
            raise InputError(f"--devices: there is no {name!r} here. Use {', '.join(present)}.")
    return [present[_short(name)] for name in asked]


def _short(name: str) -> str:
    return ":".join(name.strip().upper().rpartition("/")[2].split(":")[-2:])


class OnDevice(keras.layers.Layer):
    """Runs a layer on a device: `tf.device` around a functional graph places only variables."""

    def __init__(self, layer: keras.Layer, device: str) -> None:
        super().__init__(autocast=False)
        self.layer, self.device = layer, device
        self.built = True

    def call(self, inputs: Sequence[Any], training: bool | None = None) -> Any:
        with tf.device(self.device):
            return self.layer(*inputs, training=training)

    def compute_output_spec(self, inputs: Sequence[Any], training: bool | None = None) -> Any:
        return self.layer.compute_output_spec(*inputs)


def call_on(device: str | None, layer: keras.Layer, *inputs: Any) -> Any:
    return OnDevice(layer, device)(list(inputs)) if device else layer(*inputs)
